// Undo and Redo, for every action that replaces or removes work.
//
// A step trades places with what it replaces, so stepping loses nothing either.

import { byId } from "./dom.js";
import * as work from "./work.js";

/** @typedef {{label: string, snapshot: work.Snapshot}} Step */

const MOST_STEPS = 20;
const STEPS = [{ label: "string", snapshot: work.isSnapshot }];
const buttons = { undo: byId("undo", HTMLButtonElement), redo: byId("redo", HTMLButtonElement) };
/** @type {{undo: Step[], redo: Step[]}} */
let stacks = { undo: [], redo: [] };

/**
 * Call this before an action.
 * @param {string} label What follows "Undo" on the button.
 * @param {...string} names The parts of the work that the action changes.
 */
export function remember(label, ...names) {
  push("undo", label, names);
  work.changed(...names);
}

/** @type {(stack: "undo" | "redo", label: string, names: string[]) => void} */
function push(stack, label, names) {
  stacks[stack] = [...stacks[stack], { label, snapshot: work.capture(names) }].slice(-MOST_STEPS);
  work.changed("steps");
  show();
}

/** @type {(from: "undo" | "redo", to: "undo" | "redo") => void} */
function step(from, to) {
  const taken = stacks[from].pop();
  if (!taken) return;
  push(to, taken.label, Object.keys(taken.snapshot));
  work.apply(taken.snapshot);
  if (buttons[from].hidden) buttons[to].focus();
}

function show() {
  buttons.undo.textContent = `Undo ${stacks.undo.at(-1)?.label}`;
  buttons.redo.textContent = `Redo ${stacks.redo.at(-1)?.label}`;
  buttons.undo.hidden = stacks.undo.length === 0;
  buttons.redo.hidden = stacks.redo.length === 0;
}

buttons.undo.addEventListener("click", () => step("undo", "redo"));
buttons.redo.addEventListener("click", () => step("redo", "undo"));
work.register("steps", {
  shape: { undo: STEPS, redo: STEPS },
  get: () => stacks,
  set(value) {
    stacks = value;
    show();
  },
});
