// Text that the server took back, struck through where it stood.

import { create } from "./dom.js";

/** @typedef {{text: string, reason: string, field: string, offset: number}} Withdrawn */

export const WITHDRAWN = { text: "string", reason: "string", field: "string", offset: "number" };

/** @type {Record<string, string>} */
const REASONS = { banned_string: "a banned phrase", loop: "a loop", processor: "a processor asked" };

/** @param {Withdrawn} withdrawn */
export function struck({ text, reason }) {
  return create("del", { title: `Withdrawn: ${REASONS[reason] ?? reason}` }, text);
}

/**
 * A field's text, with what was withdrawn from it. Offsets count code points.
 * @param {string} text
 * @param {Withdrawn[]} withdrawals
 */
export function interleave(text, withdrawals) {
  const [characters, nodes] = [[...text], new DocumentFragment()];
  let shown = 0;
  for (const withdrawn of withdrawals.toSorted((a, b) => a.offset - b.offset)) {
    nodes.append(characters.slice(shown, withdrawn.offset).join(""), struck(withdrawn));
    shown = withdrawn.offset;
  }
  nodes.append(characters.slice(shown).join(""));
  nodes.normalize();
  return nodes;
}

/**
 * Where withdrawn text stood in the tokens' text, which also has the markers around the reasoning.
 * @param {Withdrawn} withdrawn
 * @param {{reasoning: string, content: string}} fields
 * @param {string} spelled
 */
export function placeIn({ field, offset }, { reasoning, content }, spelled) {
  const reasoningAt = Math.max(spelled.indexOf(reasoning), 0);
  const reasoningEnd = reasoningAt + reasoning.length;
  const [text, start] =
    field === "reasoning"
      ? [reasoning, reasoningAt]
      : [content, Math.max(spelled.indexOf(content, reasoningEnd), reasoningEnd)];
  return start + [...text].slice(0, offset).join("").length;
}
