// The turns of each mode, and the actions that change them.

import * as access from "./access.js";
import * as composer from "./composer.js";
import { byId, Segments } from "./dom.js";
import * as models from "./models.js";
import { compose } from "./requests.js";
import * as settings from "./settings.js";
import * as transcript from "./transcript.js";
import { TURN, Turn } from "./turn.js";
import { remember } from "./undo.js";
import * as work from "./work.js";

/** @import {Prompt} from "./composer.js" */
/** @import {Mode, Request} from "./server.js" */

const SEEDS = 1_000_000;
/** How often a reply is saved while it grows. */
const SAVE_MILLISECONDS = 1000;

const modes = new Segments("mode");
/** @type {Record<Mode, Turn[]>} */
const histories = { chat: [], completion: [] };
/** @type {{mode: Mode, controller: AbortController} | undefined} */
let running;

const drawSeed = () => Math.floor(Math.random() * SEEDS);
/** It is drawn ahead, so that the code of a draft has the seed that Send will use. */
let nextSeed = drawSeed();

export const mode = () => /** @type {Mode} */ (modes.value);
export const isRunning = () => running !== undefined;
export const stop = () => running?.controller.abort();
const turns = () => histories[mode()];

/** @param {Mode} to */
export function switchTo(to) {
  modes.value = to;
  work.changed("mode");
  show();
}

/** @param {Prompt | null} prompt */
const nextRequests = (prompt) => compose(mode(), turns(), prompt, nextSeed);

/** @type {(last: Turn, seed?: number) => Request[]} */
const repeatRequests = (last, seed = last.run.seed) =>
  compose(mode(), turns().slice(0, -1), last.prompt, seed);

/** What Send would send, or with nothing new to send, what Run again would. */
export function requestsInView() {
  const [draft, last] = [composer.read(), turns().at(-1)];
  // A raw prompt stays in its box after it is sent.
  const isNew = !composer.isEmpty() && (mode() === "chat" || draft.text !== last?.prompt?.text);
  if (last && !isNew) return repeatRequests(last);
  return nextRequests(isNew ? draft : { text: "Hello!", images: [] });
}

/**
 * Adds a turn.
 * @param {Prompt | null} prompt
 * @returns {boolean} Whether it began.
 */
export function begin(prompt) {
  const requests = running ? [] : nextRequests(prompt);
  if (requests.length === 0) return false;
  nextSeed = drawSeed();
  const turn = new Turn({ prompt, runs: [], shown: 0 }, mode(), ACTIONS);
  turns().push(turn);
  run(turn, requests);
  return true;
}

/** Runs the last turn with the settings in view. @param {number} [seed] In place of the turn's own. */
export function runAgain(seed) {
  const last = turns().at(-1);
  const requests = last && !running ? repeatRequests(last, seed) : [];
  if (last && requests.length > 0) run(last, requests);
}

export function runWithNewSeed() {
  const seed = drawSeed();
  if (settings.hasSeed()) settings.keepSeed(seed);
  runAgain(seed);
}

export function clear() {
  remember("clear", "mode", mode(), ...(settings.isExample() ? ["settings"] : []));
  settings.leaveExample();
  replaceTurns([]);
}

/** @param {Turn[]} kept */
function replaceTurns(kept) {
  histories[mode()] = kept;
  show();
  composer.input.focus();
}

/** @type {import("./turn.js").Actions} */
const ACTIONS = {
  changed: (turn) => work.changed(turn.mode),
  remove(turn) {
    remember("remove", "mode", mode());
    replaceTurns(turns().filter((other) => other !== turn));
  },
  edit(turn) {
    remember("edit", "mode", mode(), "draft", "images");
    if (turn.prompt) composer.write(turn.prompt);
    replaceTurns(turns().filter((other) => other !== turn));
  },
  answer(turn) {
    const later = turns().slice(turns().indexOf(turn) + 1);
    composer.input.focus();
    if (later.length === 0) begin(null);
    else if (later.length === 1 && !later[0].prompt) runAgain();
    else composer.say("The result is changed, and goes with the next request.");
  },
};

/** @type {(turn: Turn, requests: Request[]) => Promise<void>} */
async function run(turn, requests) {
  const controller = new AbortController();
  running = { mode: turn.mode, controller };
  const saving = setInterval(saveRunning, SAVE_MILLISECONDS);
  const sending = send(turn, requests, controller.signal);
  composer.say("");
  transcript.follow();
  saveRunning();
  show();
  const refusals = await sending;
  clearInterval(saving);
  saveRunning();
  running = undefined;
  showButtons();
  const side = refusals.findIndex(Boolean);
  const refusal = refusals[side];
  if (refusal?.code === "invalid_api_key") access.ask();
  else if (refusal) settings.blame(refusal, side);
}

/**
 * Sends a turn, and once more if the server has come back with other models.
 * @param {Turn} turn
 * @param {Request[]} requests
 * @param {AbortSignal} signal
 */
async function send(turn, requests, signal) {
  const refusals = await turn.send(requests, signal);
  if (!refusals.some((refusal) => refusal?.code === "model_not_found")) return refusals;
  await models.refresh();
  const side = requests.findIndex(({ body }, side) => body.model !== models.chosen(side));
  if (side < 0 || !models.chosen(side) || signal.aborted) return refusals;
  composer.say(
    `The server no longer has ${requests[side].body.model}, so this went to ${models.chosen(side)}.`,
  );
  return turn.send(
    requests.map(({ mode, body }, side) => ({ mode, body: { ...body, model: models.chosen(side) } })),
    signal,
  );
}

function saveRunning() {
  if (running) work.changed(running.mode);
}

export function show() {
  document.body.dataset.mode = mode();
  settings.showFor(mode());
  composer.showFor(mode());
  transcript.show(turns().map((turn) => turn.element));
  showButtons();
}

/** A button that is `disabled` would lose the focus. */
function showButtons() {
  byId("send", HTMLElement).textContent = running ? "Stop" : "Send";
  byId("clear", HTMLElement).hidden = turns().length === 0;
  for (const button of document.querySelectorAll(".when-idle")) {
    button.ariaDisabled = String(isRunning() || (button.matches(".of-turn") && turns().length === 0));
  }
}

modes.element.addEventListener("change", () => switchTo(mode()));
addEventListener("beforeunload", saveRunning);
addEventListener("models", () => {
  for (const turn of Object.values(histories).flat()) turn.nameModels();
});
work.register("mode", {
  shape: (name) => Object.hasOwn(histories, name),
  get: mode,
  set(name) {
    modes.value = name;
    show();
  },
});
for (const name of /** @type {const} */ (["chat", "completion"])) {
  work.register(name, {
    shape: [TURN],
    get: () => histories[name].map((turn) => turn.data),
    set(/** @type {import("./turn.js").TurnData[]} */ saved) {
      histories[name] = saved.map((data) => new Turn(data, name, ACTIONS));
      show();
    },
    title: () => histories[name].findLast((turn) => turn.prompt?.text)?.prompt?.text,
  });
}
