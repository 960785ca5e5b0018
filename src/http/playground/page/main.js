// Wires the page's buttons, and starts it.

import * as access from "./access.js";
import * as composer from "./composer.js";
import * as conversation from "./conversation.js";
import { button, byId, create } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import * as models from "./models.js";
import { showSaved } from "./saved.js";
import * as settings from "./settings.js";
import { showCode } from "./snippets.js";
import * as work from "./work.js";

const showTokens = byId("show-tokens", HTMLInputElement);

function submit() {
  if (composer.isEmpty()) return composer.input.focus();
  // A raw prompt stays, since the next is usually an edit of it.
  if (conversation.begin(composer.read()) && conversation.mode() === "chat") composer.clear();
}

/** @param {import("./examples.js").Example} example */
function tryExample({ mode, sides, prompt: text }) {
  settings.showExample(sides);
  conversation.switchTo(mode);
  if (mode === "completion" && composer.input.value === "") composer.writeText(text);
  conversation.begin({ text, images: [] });
  byId("send", HTMLElement).focus();
}

function offerCode() {
  const request = conversation.requestsInView()[settings.sideInView()];
  if (request) showCode(request, access.apiKey() !== "");
}

for (const example of EXAMPLES) {
  const offer = button(example.about, () => tryExample(example), { className: "when-idle" });
  offer.prepend(create("b", {}, example.title));
  byId("examples", HTMLElement).append(offer);
}

for (const [id, action] of Object.entries({
  again: () => conversation.runAgain(),
  "new-seed": conversation.runWithNewSeed,
  clear: conversation.clear,
  "show-code": offerCode,
  "show-saved": showSaved,
})) {
  byId(id, HTMLElement).addEventListener("click", action);
}
addEventListener(
  "click",
  (event) => {
    if (event.target instanceof Element && event.target.closest("[aria-disabled=true]"))
      event.stopPropagation();
  },
  { capture: true },
);
composer.form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (conversation.isRunning() && event.submitter) conversation.stop();
  else submit();
});
addEventListener("keydown", ({ key, target }) => {
  const closesSomething = target instanceof Element && target.closest("dialog, aside, .tokens");
  if (key === "Escape" && !closesSomething) conversation.stop();
});
access.onKey(() => {
  composer.input.focus();
  models.refresh();
});
// The server may have been restarted while the user was away.
document.addEventListener("visibilitychange", () => document.hidden || models.refresh());
showTokens.addEventListener("change", () => work.changed("showsTokens"));
work.register("showsTokens", {
  shape: "boolean",
  get: () => showTokens.checked,
  set(value) {
    showTokens.checked = value;
  },
});

conversation.show();
await work.restore();
document.body.inert = false;
models.refresh();
