// One try at a prompt: the reply of each side, and the choice that the conversation goes on with.

import { heading } from "./contrast.js";
import { create } from "./dom.js";
import { REPLY, Reply } from "./reply.js";

/** @import {Choice} from "./choice.js" */
/** @import {Mode, Request} from "./server.js" */
/** @typedef {{replies: import("./reply.js").ReplyData[], chosen: number}} RunData */

export const RUN = { replies: [REPLY], chosen: "number" };
let groups = 0;

export class Run {
  element = create("div", { className: "replies" });
  /** One for each choice, where there are several. @type {HTMLInputElement[]} */
  radios = [];

  /**
   * @param {RunData} data
   * @param {Mode} mode
   */
  constructor(data, mode) {
    this.data = data;
    this.mode = mode;
    this.replies = data.replies.map((reply) => new Reply(reply));
    for (const [side, { element, data: own }] of this.replies.entries()) {
      const other = data.replies[1 - side];
      if (other) element.prepend(heading(side, own.settings, other.settings));
      this.element.append(element);
    }
  }

  /** @type {(data: RunData, mode: Mode) => Run} */
  static restore(data, mode) {
    const run = new Run(data, mode);
    for (const reply of run.replies) reply.settle();
    run.settle();
    return run;
  }

  /** Those that the conversation could go on with. */
  get choices() {
    return this.replies.flatMap((reply) => reply.choices).filter((choice) => choice.hasOutput);
  }

  /** @returns {Choice | undefined} */
  get chosen() {
    return this.choices[this.data.chosen];
  }

  /** @returns {number} */
  get seed() {
    return this.data.replies[0].settings.seed;
  }

  /**
   * @param {Request[]} requests One for each side.
   * @param {AbortSignal} signal
   * @returns Each side's refusal, if it had one.
   */
  async send(requests, signal) {
    const refusals = await Promise.all(this.replies.map((reply, side) => reply.run(requests[side], signal)));
    this.settle();
    return refusals;
  }

  settle() {
    const [a, b] = this.replies.map((reply) => reply.choices[0]);
    if (a?.hasOutput && b?.hasOutput) {
      const fork = a.tokens.markFork(b.tokens);
      const note =
        fork < 0 ? "The two agree as far as both go." : `The two part at token ${fork + 1}, outlined.`;
      this.element.append(create("p", { className: "note" }, note));
    }
    if (this.choices.length > 1 && this.mode === "chat") this.offer();
  }

  offer() {
    const name = `choices-${groups++}`;
    this.radios = this.choices.map((choice, index) => {
      const radio = create("input", { type: "radio", name, checked: index === this.data.chosen });
      radio.addEventListener("input", () => {
        this.data.chosen = index;
      });
      choice.tools.prepend(create("label", { className: "pick" }, radio, "Go on with this one"));
      return radio;
    });
  }

  /** Goes on with the choice whose results are in this form. @param {EventTarget | null} form */
  choose(form) {
    this.radios[this.choices.findIndex((choice) => choice.calls.element === form)]?.click();
  }
}
