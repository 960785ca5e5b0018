// The settings panel: what both sides share, and a form for each side.

import { DECODING, SHARED } from "./controls.js";
import { byId, create, Segments } from "./dom.js";
import { Form } from "./form.js";
import { descriptions, Refusal } from "./server.js";
import { orNull } from "./shapes.js";
import { remember } from "./undo.js";
import * as work from "./work.js";

/** @import {Entries} from "./form.js" */
/** @import {Json, Mode} from "./server.js" */
/** @typedef {{a: Entries, b: Entries | null, compares: boolean}} Sides Side B is null until it is first used. */

const SIDES = { a: "object", b: orNull("object"), compares: "boolean" };
const panel = byId("settings", HTMLElement);
const opener = byId("show-settings", HTMLButtonElement);
const compare = byId("compare", HTMLInputElement);
const shownSide = new Segments("side");
const shared = new Form(byId("shared", HTMLElement), SHARED);
const sides = ["side-a", "side-b"].map((id) => new Form(byId(id, HTMLElement), DECODING));
let hasCompared = false;
/** The user's own settings, while an example's stand in their place. @type {Sides | null} */
let setAside = null;

export const sideInView = () => (compare.checked && shownSide.value === "B" ? 1 : 0);
export const hasSeed = () => Number(shared.entries.seed ?? -1) !== -1;
export const isExample = () => setAside !== null;

/** @param {Mode} mode */
export function showFor(mode) {
  for (const form of [shared, ...sides]) form.show(mode);
}

/**
 * The fields of each side that is in use. If one cannot be read, says so in place and returns none.
 * @returns {Json[]}
 */
export function read() {
  /** @type {Json[]} */
  const fields = [];
  try {
    const common = shared.read();
    for (const side of sides.slice(0, compare.checked ? 2 : 1)) fields.push({ ...side.read(), ...common });
    return fields;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    blame(error, fields.length);
    return [];
  }
}

/**
 * Leads the user to the control that a refusal is about, if there is one.
 * @param {Refusal} refusal
 * @param {number} side
 */
export function blame(refusal, side) {
  const own = sides[side].blame(refusal);
  const input = own ?? shared.blame(refusal);
  if (!input) return;
  if (own) showSide("AB"[side]);
  setOpen(true);
  input.focus();
  input.scrollIntoView({ block: "center" });
}

/** @returns {Sides} */
function getSides() {
  return { a: sides[0].entries, b: hasCompared ? sides[1].entries : null, compares: compare.checked };
}

/** @param {Sides} given */
function setSides({ a, b, compares }) {
  sides[0].entries = a;
  sides[1].entries = b ?? {};
  hasCompared = b !== null;
  compare.checked = compares;
  showSide("A");
}

/** @param {Entries[]} entries One for each side. */
export function showExample([a, b]) {
  remember("example", "settings");
  setAside ??= getSides();
  setSides({ a, b: b ?? null, compares: b !== undefined });
}

/** Brings back the user's own settings, unless the example's have been edited since. */
export function leaveExample() {
  if (setAside) setSides(setAside);
  setAside = null;
}

/** @param {number} seed */
export function keepSeed(seed) {
  if (hasSeed() && shared.entries.seed !== String(seed)) remember("seed", "settings");
  shared.entries = { ...shared.entries, seed: String(seed) };
  work.changed("settings");
}

function reset() {
  remember("reset", "settings");
  shared.entries = {};
  setAside = null;
  setSides({ a: {}, b: compare.checked ? {} : null, compares: compare.checked });
}

function edited() {
  setAside = null;
  work.changed("settings");
}

/** On a narrow screen the panel covers the transcript. @param {boolean} isOpen */
function setOpen(isOpen) {
  opener.ariaExpanded = String(isOpen);
  document.body.classList.toggle("settings-open", isOpen);
}

function close() {
  setOpen(false);
  // A wide screen has no such button.
  (opener.offsetParent ? opener : byId("prompt", HTMLElement)).focus();
}

/** @param {string} name */
function showSide(name) {
  shownSide.value = name;
  shownSide.element.hidden = !compare.checked;
  for (const [index, side] of sides.entries()) side.element.hidden = index !== sideInView();
}

async function explainFields() {
  const [hint, texts] = [byId("hint", HTMLElement), await descriptions()];
  const standing = [...hint.childNodes];
  /** @param {Event} event */
  const explain = ({ target }) => {
    const field = target instanceof Element && target.closest(".row")?.getAttribute("data-field");
    if (!field) return;
    hint.replaceChildren(...(texts[field] ? [create("code", {}, field), " ", texts[field]] : standing));
  };
  panel.addEventListener("pointerover", explain);
  panel.addEventListener("focusin", explain);
}

compare.addEventListener("change", () => {
  if (!hasCompared) sides[1].entries = sides[0].entries;
  hasCompared = true;
  if (compare.checked) setOpen(true);
  showSide("B");
  edited();
});
for (const side of sides) side.element.addEventListener("input", edited);
shared.element.addEventListener("input", () => work.changed("settings"));
shownSide.element.addEventListener("change", () => showSide(shownSide.value));
opener.addEventListener("click", () => setOpen(opener.ariaExpanded !== "true"));
byId("reset", HTMLElement).addEventListener("click", reset);
byId("close-settings", HTMLElement).addEventListener("click", close);
panel.addEventListener("keydown", ({ key }) => key === "Escape" && close());
work.register("settings", {
  shape: { shared: "object", sides: SIDES, setAside: orNull(SIDES) },
  get: () => ({ shared: shared.entries, sides: getSides(), setAside }),
  set(value) {
    shared.entries = value.shared;
    setSides(value.sides);
    setAside = value.setAside;
  },
});
explainFields().catch(console.warn);
