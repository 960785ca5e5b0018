// One choice of a reply, as it grows: its tokens, its text, and its tool calls.

import { CALL, Calls } from "./calls.js";
import { copyOnClick } from "./clipboard.js";
import { create } from "./dom.js";
import { TOKEN, TokenView } from "./tokens.js";
import { interleave, placeIn, struck, WITHDRAWN } from "./withdrawn.js";

/** @import {Json} from "./server.js" */
/**
 * @typedef {object} ChoiceData
 * @property {import("./tokens.js").Token[]} tokens
 * @property {string} reasoning
 * @property {string} content
 * @property {import("./calls.js").Call[]} calls
 * @property {import("./withdrawn.js").Withdrawn[]} withdrawn
 * @property {string} ending Why it ended. Empty if it was cut off.
 */

export const CHOICE = {
  tokens: [TOKEN],
  reasoning: "string",
  content: "string",
  calls: [CALL],
  withdrawn: [WITHDRAWN],
  ending: "string",
};

const FIELDS = /** @type {const} */ (["reasoning", "content"]);

export class Choice {
  reasoning = create("div", { className: "reasoning", dir: "auto", role: "group", ariaLabel: "Reasoning" });
  content = create("div", { className: "content", dir: "auto" });
  tools = create("div", { className: "tools" });

  /** @param {ChoiceData} data */
  constructor(data = { tokens: [], reasoning: "", content: "", calls: [], withdrawn: [], ending: "" }) {
    this.data = data;
    this.tokens = new TokenView(data.tokens);
    this.calls = new Calls(data.calls);
    const parts = [this.tokens.element, this.reasoning, this.content, this.calls.element, this.tools];
    this.element = create("div", { className: "choice" }, ...parts);
  }

  /** Whether the model wrote anything, or chose to write nothing. */
  get hasOutput() {
    const { ending, reasoning, content, calls } = this.data;
    return Boolean(ending || reasoning || content || calls.length);
  }

  /** @param {Json} part A choice of a chunk, or of a whole reply. */
  absorb(part) {
    const message = part.delta ?? part.message ?? { content: part.text };
    for (const field of FIELDS.filter((field) => message[field])) {
      this.data[field] += message[field];
      this[field].append(message[field]);
    }
    for (const call of message.tool_calls ?? []) this.calls.absorb(call);
    this.tokens.absorb(part.logprobs);
    if (part.withdrawn?.length) {
      this.data.withdrawn.push(...part.withdrawn);
      this.showText();
    }
    if (part.finish_reason) this.data.ending = part.stop_reason === "loop" ? "loop" : part.finish_reason;
  }

  showText() {
    const [{ data }, spelled] = [this, this.tokens.text];
    for (const field of FIELDS) {
      const own = data.withdrawn.filter((withdrawn) => withdrawn.field === field);
      this[field].replaceChildren(interleave(data[field], own));
    }
    this.tokens.insert(
      data.withdrawn.map((withdrawn) => [placeIn(withdrawn, data, spelled), struck(withdrawn)]),
    );
  }

  /** Adds what must wait until nothing more will arrive. */
  settle() {
    const { reasoning, content, calls, ending } = this.data;
    this.showText();
    this.calls.settle();
    if (calls.length === 0 && !reasoning) this.tokens.markUnsent(content);
    else if (ending && ending !== "length" && ending !== "loop") this.tokens.markLastUnsent();
    if (reasoning) this.tokens.markReasoning(reasoning);
    const copy = create("button", { type: "button", className: "link" }, "Copy");
    if (content) this.tools.append(copyOnClick(copy, () => content));
  }

  /** What this choice adds to the conversation. @returns {Json[]} */
  messages() {
    const [{ content, reasoning }, { calls, results }] = [this.data, this.calls.sent()];
    const more = { ...(reasoning && { reasoning }), ...(calls.length > 0 && { tool_calls: calls }) };
    return [{ role: "assistant", content, ...more }, ...results];
  }
}
