// Makes each side's request from what is on screen.

import * as models from "./models.js";
import * as settings from "./settings.js";
import { userMessages } from "./turn.js";

/** @import {Prompt} from "./composer.js" */
/** @import {Mode, Request} from "./server.js" */
/** @import {Turn} from "./turn.js" */

/**
 * The request of each side, or none if a setting cannot be read.
 * @param {Mode} mode
 * @param {Turn[]} earlier
 * @param {Prompt | null} prompt
 * @param {number} seed For when the settings give none.
 * @returns {Request[]}
 */
export function compose(mode, earlier, prompt, seed) {
  return settings.read().map(({ system, top_logprobs = 0, ...fields }, side) => {
    const messages = [...earlier.flatMap((turn) => turn.messages()), ...userMessages(prompt)];
    if (system) messages.unshift({ role: "system", content: system });
    const [input, logprobs] =
      mode === "chat"
        ? [{ messages }, { logprobs: true, top_logprobs }]
        : [{ prompt: prompt?.text }, { logprobs: top_logprobs }];
    const streaming = fields.use_beam_search ? {} : { stream: true, stream_options: { include_usage: true } };
    if ((fields.seed ?? -1) === -1) fields.seed = seed;
    // The server's own default for loops may rewind too.
    fields.return_withdrawn = true;
    return { mode, body: { model: models.chosen(side), ...input, ...fields, ...logprobs, ...streaming } };
  });
}
