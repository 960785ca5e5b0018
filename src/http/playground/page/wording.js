// The server's refusals, which are written for programs, in the page's own words.

import { CONTROLS } from "./controls.js";

/** @import {Refusal} from "./server.js" */

/** What the server's parser may have expected. @type {[RegExp, string][]} */
const TYPES = [
  [/^u(\d+|size)\b/, "a whole number that is not negative, and not too large"],
  [/^i\d+\b/, "a whole number"],
  [/^f\d+\b/, "a number"],
  [/^a sequence/, "a list, in [square brackets]"],
  [/^(a map|struct|internally tagged)/, "an object, in {curly brackets}"],
  [/^a string/, 'text, in "quotes"'],
  [/^a boolean/, "true or false"],
];

/** Fields that the page fills in from a control of another name. @type {Record<string, string>} */
const SET_BY = { logprobs: "top_logprobs" };

/**
 * Whether a refusal is about a control, something inside it, or the object that holds it.
 * @param {Refusal} refusal
 * @param {string} field
 */
export function concerns(refusal, field) {
  const path = `${SET_BY[refusal.field ?? ""] ?? refusal.field}.`.replaceAll("[", ".");
  return path.startsWith(`${field}.`) || field.startsWith(path);
}

/** For the place beside its control. @param {Refusal} refusal */
export function briefly({ message, field }) {
  const problem = message.replace(/^`[^`]*`: /, "");
  const isInside = field && /[[.]/.test(field) && !CONTROLS.some((control) => control.field === field);
  return sentence(`${isInside ? `at ${field}: ` : ""}${plain(problem)}`);
}

/** For the transcript. @param {Refusal} refusal */
export function fully(refusal) {
  if (refusal.code === "invalid_api_key") return "The server needs its key. Enter it, then press Run again.";
  const controls = CONTROLS.filter(({ field }) => concerns(refusal, field));
  const label = controls.length > 1 ? "Constraint" : controls[0]?.label;
  if (label) return `${label}: ${briefly(refusal)}`;
  return sentence(plain(refusal.message.replace(/^`(messages|prompt|model)[^`]*`: /, "")));
}

/** @param {string} problem */
function plain(problem) {
  return problem
    .replace(/invalid (?:type|value): .*, expected (.*)/s, (_, expected) => {
      return `this must be ${TYPES.find(([pattern]) => pattern.test(expected))?.[1] ?? expected}`;
    })
    .replace(/missing field `(.*?)`/, '"$1" is missing')
    .replace(/unknown (?:variant|field) `(.*?)`, expected/, '"$1" is not known; use')
    .replace(/`(\w+)`/g, (whole, name) => {
      const control = CONTROLS.find(({ field }) => field === name);
      return control ? `“${control.label}”` : whole;
    });
}

/** @param {string} text */
function sentence(text) {
  const closed = /[.?!]$|\n/.test(text) ? text : `${text}.`;
  return closed.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
}
