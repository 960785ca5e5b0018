// One prompt and every run of it. The run that is shown is the one that is sent.

import { PROMPT } from "./composer.js";
import { button, create } from "./dom.js";
import { needsNaming } from "./models.js";
import { Reply } from "./reply.js";
import { RUN, Run } from "./run.js";
import { fits, orNull } from "./shapes.js";

/** @import {Prompt} from "./composer.js" */
/** @import {Json, Mode, Request} from "./server.js" */
/** @typedef {{prompt: Prompt | null, runs: import("./run.js").RunData[], shown: number}} TurnData */
/** @typedef {Record<"edit" | "remove" | "answer" | "changed", (turn: Turn) => void>} Actions */

/** @type {(turn: any) => boolean} */
export const TURN = (turn) =>
  fits(turn, { prompt: orNull(PROMPT), runs: [RUN], shown: "number" }) &&
  turn.runs[turn.shown] !== undefined &&
  turn.runs.every((/** @type {Json} */ run) => run.replies.length > 0);

export class Turn {
  element = create("div", { className: "turn" });
  stage = create("div");
  problem = create("p", { className: "error", role: "alert" });
  unanswered = create("p", { className: "note", hidden: true });
  count = create("span", { role: "status" });
  back = button("‹", () => this.page(-1), { className: "quiet", ariaLabel: "Earlier reply" });
  forward = button("›", () => this.page(1), { className: "quiet", ariaLabel: "Later reply" });
  pager = create("span", { className: "pager" }, this.back, this.count, this.forward);
  isRunning = false;

  /**
   * @param {TurnData} data It has no prompt when the model answers its tools' results.
   * @param {Mode} mode
   * @param {Actions} actions
   */
  constructor({ prompt, runs, shown }, mode, actions) {
    this.prompt = prompt;
    this.mode = mode;
    this.actions = actions;
    this.runs = runs.map((run) => Run.restore(run, mode));
    this.run = this.runs[shown];
    if (prompt) {
      const images = prompt.images.map(({ url, name }) => create("img", { src: url, alt: name }));
      const text = create("p", { dir: "auto" }, prompt.text);
      this.element.append(create("div", { className: "prompt" }, ...images, text));
    }
    const edit = button("Edit", () => actions.edit(this), {
      className: "link edit when-idle",
      hidden: !prompt,
    });
    const remove = button("Remove", () => actions.remove(this), { className: "link when-idle" });
    const tools = create("div", { className: "tools" }, this.pager, this.unanswered, edit, remove);
    this.element.append(this.stage, this.problem, tools);
    this.element.addEventListener("input", () => actions.changed(this));
    this.element.addEventListener("submit", (event) => {
      event.preventDefault();
      this.run.choose(event.target);
      actions.answer(this);
    });
    if (this.run) this.show(this.run);
  }

  /** @returns {TurnData} */
  get data() {
    return {
      prompt: this.prompt,
      runs: this.runs.map((run) => run.data),
      shown: this.runs.indexOf(this.run),
    };
  }

  /**
   * Adds a run. If nothing comes of it, the one before comes back.
   * @param {Request[]} requests One for each side.
   * @param {AbortSignal} signal
   * @returns Each side's refusal, if it had one.
   */
  async send(requests, signal) {
    const [before, run] = [this.run, new Run({ replies: requests.map(Reply.blank), chosen: 0 }, this.mode)];
    this.runs = [...this.runs.filter((earlier) => earlier.chosen), run];
    this.isRunning = true;
    this.show(run);
    const refusals = await run.send(requests, signal);
    this.isRunning = false;
    const goesBack = !run.chosen && before?.chosen;
    if (goesBack) this.runs.pop();
    this.show(goesBack ? before : run);
    const error = run.data.replies.find((reply) => reply.error)?.error;
    if (goesBack && error) this.problem.textContent = `${error} The earlier reply is kept.`;
    return refusals;
  }

  /** @param {number} step */
  page(step) {
    this.show(this.runs[this.runs.indexOf(this.run) + step]);
    this.actions.changed(this);
  }

  /** @param {Run} run */
  show(run) {
    const index = this.runs.indexOf(run);
    this.run = run;
    if (this.stage.firstChild !== run.element) this.stage.replaceChildren(run.element);
    this.problem.textContent = "";
    this.count.textContent = `${index + 1} of ${this.runs.length}`;
    this.pager.hidden = this.runs.length < 2;
    this.back.ariaDisabled = String(this.isRunning || index === 0);
    this.forward.ariaDisabled = String(this.isRunning || index === this.runs.length - 1);
    this.unanswered.textContent = "This message has no reply, and is sent again with the next.";
    this.unanswered.hidden = this.isRunning || this.mode !== "chat" || !this.prompt || Boolean(run.chosen);
    this.nameModels();
  }

  nameModels() {
    for (const { model } of this.run.replies) model.hidden = !needsNaming(model.textContent);
  }

  /** What this turn adds to the conversation. @returns {Json[]} */
  messages() {
    return [...userMessages(this.prompt), ...(this.run.chosen?.messages() ?? [])];
  }
}

/**
 * @param {Prompt | null} prompt
 * @returns {Json[]}
 */
export function userMessages(prompt) {
  if (!prompt) return [];
  const { text, images } = prompt;
  const parts = [
    ...images.map(({ url }) => ({ type: "image_url", image_url: { url } })),
    { type: "text", text },
  ];
  return [{ role: "user", content: images.length > 0 ? parts : text }];
}
