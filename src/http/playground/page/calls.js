// A choice's tool calls, and the results that the user types for them.

import { create } from "./dom.js";

/** @import {Json} from "./server.js" */
/** @typedef {{id: string, name: string, input: string, result: string}} Call */

export const CALL = { id: "string", name: "string", input: "string", result: "string" };

export class Calls {
  /** A form of its own, so that Enter sends these results and no others. */
  element = create("form", { className: "calls" });
  /** @type {{box: HTMLElement, input: HTMLElement}[]} */
  views = [];

  /** @param {Call[]} calls */
  constructor(calls) {
    this.calls = calls;
    for (const call of calls) this.show(call);
  }

  /** @param {Json} piece A call, or the next part of its arguments. */
  absorb({ id, function: { name, arguments: more } }) {
    if (id) {
      const call = { id, name, input: "", result: "" };
      this.calls.push(call);
      this.show(call);
    }
    const last = this.calls.length - 1;
    if (last < 0) return;
    this.calls[last].input += more;
    this.views[last].input.append(more);
  }

  /** @param {Call} call */
  show(call) {
    const input = create("span", {}, call.input);
    const heading = create("code", {}, create("b", {}, call.name), " ", input);
    const box = create("div", { className: "call" }, heading);
    this.views.push({ box, input });
    this.element.append(box);
  }

  /** Asks for the results, once nothing more will arrive. */
  settle() {
    for (const [index, call] of this.calls.entries()) {
      const cutOff = create("p", { className: "note" }, "This call was cut off, so it is not sent.");
      this.views[index].box.append(isWhole(call) ? resultInput(call) : cutOff);
    }
    if (this.calls.some(isWhole)) this.element.append(create("button", { type: "submit" }, "Send results"));
  }

  /** The calls and their results, as a request has them. */
  sent() {
    const whole = this.calls.filter(isWhole);
    const answered = whole.filter(({ result }) => result !== "");
    return {
      calls: whole.map(({ id, name, input }) => ({
        id,
        type: "function",
        function: { name, arguments: input },
      })),
      results: answered.map(({ id, result }) => ({ role: "tool", tool_call_id: id, content: result })),
    };
  }
}

/** @param {Call} call */
function resultInput(call) {
  const input = create("input", {
    value: call.result,
    placeholder: "Its result",
    ariaLabel: `Result of ${call.name}`,
    required: true,
    autocomplete: "off",
  });
  input.addEventListener("input", () => {
    call.result = input.value;
  });
  return input;
}

/** @param {Call} call */
function isWhole({ input }) {
  try {
    return JSON.parse(input) instanceof Object;
  } catch {
    return false;
  }
}
