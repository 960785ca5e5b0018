// Which tab may write which piece of work. Web Locks would do this, but pages on plain HTTP have none.
//
// A claim that a crash leaves behind is harmless: the next tab goes on with a copy.

const LAST = "sconce-work";
/** @param {string} id */
const claimOn = (id) => `sconce-claim-${id}`;

export const newId = () => crypto.getRandomValues(new Uint32Array(2)).join("-");
const thisTab = newId();

/** The work that this tab had before it was reloaded. It is empty if that was deleted. */
export const lastId = () => sessionStorage.getItem(LAST);

/** @param {string} id */
export const comeBackTo = (id) => sessionStorage.setItem(LAST, id);

/** @param {string} id */
export const isClaimed = (id) => localStorage.getItem(claimOn(id)) !== null;

/** @param {string} id */
export const isOurs = (id) => localStorage.getItem(claimOn(id)) === thisTab;

/** @param {string} id */
export const claim = (id) => localStorage.setItem(claimOn(id), thisTab);

/** @param {string} id */
export const release = (id) => localStorage.removeItem(claimOn(id));
