// The server's models, and the one that each side uses.

import * as access from "./access.js";
import { byId } from "./dom.js";
import { call, Refusal } from "./server.js";
import * as work from "./work.js";

/** @import {Json} from "./server.js" */

const RETRY_MILLISECONDS = 1500;
const status = byId("model", HTMLElement);
const pickers = byId("pickers", HTMLElement);
const selects = [...pickers.querySelectorAll("select")];
/** Those that generate. The first is the server's default. @type {string[]} */
let served = [];
/** What was picked for each side. It is kept while the server lacks it. */
let wishes = ["", ""];
/** @type {ReturnType<typeof setTimeout> | undefined} */
let retry;

/** @type {(side: number) => string | undefined} */
export const chosen = (side) => [wishes[side], wishes[0], served[0]].find((name) => served.includes(name));

/** Whether the header does not tell that this model wrote a reply. @param {string} name */
export const needsNaming = (name) => served.length > 1 || (served.length === 1 && served[0] !== name);

/** Asks the server what it has now, and goes on asking while it does not answer. */
export async function refresh() {
  clearTimeout(retry);
  try {
    /** @type {Json[]} */
    const listed = (await (await call("v1/models", access.apiKey())).json()).data;
    served = listed.filter(({ task }) => (task ?? "generate") === "generate").map(({ id }) => id);
    show(served[0] ?? "No model here writes text");
  } catch (error) {
    const needsKey = error instanceof Refusal && error.code === "invalid_api_key";
    show(needsKey ? "Needs a key" : /** @type {Error} */ (error).message, true);
    if (needsKey) access.ask();
    else retry = setTimeout(refresh, RETRY_MILLISECONDS);
  }
}

/** @type {(text: string, isProblem?: boolean) => void} */
function show(text, isProblem = false) {
  if (status.textContent !== text) status.textContent = status.title = text;
  pickers.hidden = isProblem || served.length < 2;
  status.hidden = !pickers.hidden;
  for (const [side, select] of selects.entries()) {
    select.replaceChildren(...served.map((name) => new Option(name, name, false, name === chosen(side))));
  }
  dispatchEvent(new Event("models"));
}

pickers.addEventListener("change", () => {
  // Side B follows side A until it is seen.
  wishes = selects.map((select, side) => (select.offsetParent ? select.value : wishes[side]));
  selects[1].value = chosen(1) ?? "";
  work.changed("models");
});
work.register("models", {
  shape: ["string"],
  get: () => wishes,
  set(value) {
    wishes = [value[0] ?? "", value[1] ?? ""];
  },
});
