// This tab's work: the parts that other files register, saved as they change and restored on load.
//
// A tab writes only over work that it has claimed and could read in full. Otherwise it saves a copy.

import { byId } from "./dom.js";
import { fits } from "./shapes.js";
import * as storage from "./storage.js";
import * as tabs from "./tabs.js";

/** @import {Shape} from "./shapes.js" */
/** @typedef {{shape: Shape, get: () => any, set: (value: any) => void, title?: () => string | undefined}} Part */
/** @typedef {Record<string, unknown>} Snapshot Some parts' values, by name. */

/** Raise this when a part is added or changes its shape, and convert older work in `load`. */
export const VERSION = 1;
const TITLE_LENGTH = 80;
const PROBLEMS = {
  newer: "A newer Sconce saved your last work, so this page cannot open it. It is still under Saved.",
  damaged: "Some of your saved work is damaged, and was left out. The original is still under Saved.",
  full: "Your latest changes are not saved: the browser's storage is full. Make room under Saved.",
  refused: "This browser does not let the page save your work, so a reload will lose it.",
};

const warning = byId("storage-warning", HTMLElement);
/** @type {Map<string, Part>} */
const parts = new Map();
/** @type {Set<string>} */
const unsaved = new Set();
let id = "";
let writes = 0;
let hasFailed = false;
let isDiscarded = false;

export const currentId = () => id;

/** @type {(name: string, part: Part) => void} */
export function register(name, part) {
  parts.set(name, part);
}

/** @type {(names: string[]) => Snapshot} */
export function capture(names) {
  return Object.fromEntries(names.map((name) => [name, structuredClone(parts.get(name)?.get())]));
}

/** @param {Snapshot} snapshot */
export function apply(snapshot) {
  for (const [name, value] of Object.entries(snapshot)) parts.get(name)?.set(value);
  changed(...Object.keys(snapshot));
}

/** @type {(value: any) => boolean} */
export function isSnapshot(value) {
  /** @type {(entry: [string, unknown]) => boolean} */
  const isPart = ([name, inner]) => fits(inner, parts.get(name)?.shape ?? (() => false));
  return fits(value, "object") && Object.entries(value).every(isPart);
}

/** Saves these parts, together with all else that the same action changes. @param {...string} names */
export function changed(...names) {
  for (const name of names) unsaved.add(name);
  queueMicrotask(() => writes === 0 && save());
}

/** @returns {Promise<void>} */
export async function save() {
  if (unsaved.size === 0 || isDiscarded) return;
  writes++;
  const names = [...unsaved];
  unsaved.clear();
  try {
    if (!tabs.isOurs(id)) {
      adopt(tabs.newId());
      names.splice(0, Infinity, ...parts.keys());
    }
    const title = [...parts.values()].map((part) => part.title?.()).find(Boolean) ?? "";
    const summary = { version: VERSION, savedAt: Date.now(), title: title.slice(0, TITLE_LENGTH) };
    await storage.write(
      id,
      summary,
      names.map((name) => [name, JSON.stringify(parts.get(name)?.get())]),
    );
    if (hasFailed) warning.textContent = "";
    hasFailed = false;
  } catch (error) {
    for (const name of names) unsaved.add(name);
    const isFull = error instanceof DOMException && error.name === "QuotaExceededError";
    warn(isFull ? "full" : "refused");
    hasFailed = true;
  }
  writes--;
  if (!hasFailed) await save();
}

/** Starts the page afresh, and saves no more of what it has now. */
export function discard() {
  isDiscarded = true;
  tabs.comeBackTo("");
  location.reload();
}

/** Opens this tab's own work, or else the newest. */
export async function restore() {
  try {
    await storage.open();
    const saved = await storage.list();
    const last = tabs.lastId();
    const found = saved.find((summary) => summary.id === last) ?? saved[0];
    if (!found || last === "") return;
    if (Number(found.version) > VERSION) return warn("newer");
    if (found.version !== VERSION || !load(await storage.read(found.id))) return warn("damaged");
    if (!tabs.isClaimed(found.id)) adopt(found.id);
  } catch {
    warn("refused");
  }
}

/**
 * @param {Record<string, string>} texts
 * @returns {boolean} Whether every part could be read.
 */
function load(texts) {
  const loaded = [...parts].filter(([name, part]) => {
    try {
      const value = JSON.parse(texts[name]);
      if (!fits(value, part.shape)) return false;
      part.set(value);
      return true;
    } catch {
      return false;
    }
  });
  return loaded.length === parts.size;
}

/** @param {string} own */
function adopt(own) {
  tabs.claim(own);
  tabs.comeBackTo(own);
  id = own;
}

/** @param {keyof typeof PROBLEMS} problem */
function warn(problem) {
  // A screen reader would read it again at each key.
  if (warning.textContent !== PROBLEMS[problem]) warning.textContent = PROBLEMS[problem];
}

addEventListener("beforeunload", (event) => {
  if (hasFailed && !isDiscarded) event.preventDefault();
  else save();
});
addEventListener("pagehide", () => {
  save();
  if (id && tabs.isOurs(id)) tabs.release(id);
});
