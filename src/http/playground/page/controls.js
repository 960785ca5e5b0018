// The controls that the settings panel shows.

/**
 * @typedef {object} Control
 * @property {string} field Its name in a request. A dot leads into an object.
 * @property {string} label
 * @property {"number" | "whole" | "flag" | "select" | "text" | "ids" | "prose" | "code" | "lines" | "json"} kind
 * @property {string} [hint] The placeholder.
 * @property {string | boolean} [initial] For a flag, this is also the server's default.
 * @property {[least: number, most: number, rest: number]} [slider]
 * @property {Record<string, string>} [options] Each value with its label.
 * @property {import("./server.js").Mode} [mode] The only mode that it applies to.
 * @property {string[]} [constraints] The only kinds of constraint that it applies to.
 */
/** @typedef {{title?: string, isOpen?: boolean, controls: Control[]}} Group */

/** @type {(field: string, label: string, hint: string, slider?: Control["slider"]) => Control} */
const number = (field, label, hint, slider) => ({ field, label, kind: "number", hint, slider });

/** @type {(field: string, label: string, hint: string, more?: Partial<Control>) => Control} */
const whole = (field, label, hint, more) => ({ field, label, kind: "whole", hint, ...more });

/** @type {(field: string, label: string, more?: Partial<Control>) => Control} */
const flag = (field, label, more) => ({ field, label, kind: "flag", initial: false, ...more });

/** @type {(key: string, label: string, kind: Control["kind"], hint: string) => Control} */
const constraint = (key, label, kind, hint) => {
  return { field: `structured_outputs.${key}`, label, kind, hint, constraints: [key] };
};

const JSON_ONLY = { constraints: ["json", "json_object"] };

/** What both sides of a comparison have in common. @type {Group[]} */
export const SHARED = [
  {
    controls: [
      { field: "system", label: "System message", kind: "prose", hint: "The model's own", mode: "chat" },
      whole("seed", "Seed", "random"),
    ],
  },
];

/** @type {Group[]} */
export const DECODING = [
  {
    title: "Sampling",
    isOpen: true,
    controls: [
      number("temperature", "Temperature", "auto", [0, 2, 1]),
      number("top_p", "Top p", "auto", [0, 1, 1]),
      number("min_p", "Min p", "auto", [0, 1, 0]),
      whole("top_k", "Top k", "auto"),
      whole("max_tokens", "Max tokens", "auto", { initial: "256" }),
      whole("min_tokens", "Min tokens", "0"),
    ],
  },
  {
    title: "Structured output",
    isOpen: true,
    controls: [
      {
        field: "constraint",
        label: "Constraint",
        kind: "select",
        options: {
          "": "None",
          regex: "Regex",
          json: "JSON Schema",
          json_object: "Any JSON object",
          choice: "One of a list",
          grammar: "Grammar",
          structural_tag: "Tagged spans",
        },
      },
      constraint("regex", "Regex", "code", "\\d{4}-\\d{2}-\\d{2}"),
      constraint("json", "JSON Schema", "json", '{"type": "object", "properties": {…}}'),
      constraint("choice", "Choices", "lines", "One on each line"),
      constraint("grammar", "Lark or GBNF grammar", "code", 'start: "yes" | "no"'),
      constraint("structural_tag", "Structural tag", "json", '{"structures": […], "triggers": […]}'),
      flag("structured_outputs.disable_any_whitespace", "No whitespace", JSON_ONLY),
      flag("structured_outputs.disable_additional_properties", "No other properties", JSON_ONLY),
      { field: "structured_outputs.whitespace_pattern", label: "Whitespace", kind: "text", ...JSON_ONLY },
      flag("finish_in_budget", "Finish within max tokens"),
    ],
  },
  {
    title: "Rewinding",
    controls: [
      { field: "banned_strings", label: "Banned phrases", kind: "lines", hint: "One on each line" },
      {
        field: "on_loop",
        label: "On a loop",
        kind: "select",
        options: { "": "auto", continue: "Go on", stop: "Stop", rewind: "Rewind" },
      },
    ],
  },
  {
    title: "Reasoning",
    controls: [
      { field: "reasoning_effort", label: "Reasoning effort", kind: "text", mode: "chat" },
      whole("thinking_budget", "Thinking budget", "none"),
      { field: "thinking_budget_message", label: "Closing sentence", kind: "prose", hint: "None" },
    ],
  },
  {
    title: "Tools",
    controls: [
      { field: "tools", label: "Tools", kind: "json", hint: '[{"type": "function", …}]', mode: "chat" },
      { field: "tool_choice", label: "Tool choice", kind: "text", hint: "auto", mode: "chat" },
      flag("parallel_tool_calls", "Several calls at once", { initial: true, mode: "chat" }),
    ],
  },
  {
    title: "Penalties",
    controls: [
      number("repetition_penalty", "Repetition", "auto", [1, 2, 1]),
      number("frequency_penalty", "Frequency", "0", [-2, 2, 0]),
      number("presence_penalty", "Presence", "0", [-2, 2, 0]),
      number("alpha_frequency", "Alpha frequency", "0"),
      number("alpha_presence", "Alpha presence", "0"),
      number("alpha_frequency_src", "Alpha frequency, prompt", "0"),
      number("alpha_presence_src", "Alpha presence, prompt", "0"),
      whole("alpha_src_penalty_end_idx", "Prompt tokens counted", "all"),
    ],
  },
  {
    title: "DRY",
    controls: [
      number("dry_multiplier", "DRY multiplier", "off", [0, 2, 0]),
      number("dry_base", "DRY base", "1.75", [1, 4, 1.75]),
      whole("dry_allowed_length", "Allowed repeat", "2"),
      whole("dry_penalty_last_n", "Tokens searched", "all"),
      { field: "dry_sequence_breakers", label: "Sequence breakers", kind: "lines", hint: '\\n\n:\n"\n*' },
    ],
  },
  {
    title: "More samplers",
    controls: [
      number("top_n_sigma", "Top n sigma", "off", [0, 4, 0]),
      number("typical_p", "Typical p", "off", [0, 1, 1]),
      number("xtc_probability", "XTC chance", "off", [0, 1, 0]),
      number("xtc_threshold", "XTC threshold", "0.1", [0, 0.5, 0.1]),
    ],
  },
  {
    title: "Factual nucleus",
    controls: [
      number("lambda_decay", "Decay", "off", [0, 1, 1]),
      number("omega_bound", "Floor", "0.3", [0, 1, 0.3]),
    ],
  },
  {
    title: "Stops",
    controls: [
      { field: "stop", label: "Stop strings", kind: "lines", hint: "One on each line; \\n is a newline" },
      { field: "stop_token_ids", label: "Stop token ids", kind: "ids", hint: "13, 198" },
      flag("include_stop_str_in_output", "Keep the stop in the text"),
      flag("ignore_eos", "Ignore the end token"),
      flag("skip_special_tokens", "Skip special tokens", { initial: true }),
    ],
  },
  {
    title: "Bans and biases",
    controls: [
      { field: "bad_words", label: "Bad words", kind: "lines", hint: "One on each line" },
      { field: "allowed_token_ids", label: "Allowed token ids", kind: "ids", hint: "all" },
      { field: "logit_bias", label: "Logit bias", kind: "json", hint: '{"13": -5}' },
      { field: "logits_processors", label: "Processors", kind: "json", hint: '["no_repeat_ngram"]' },
      { field: "vllm_xargs", label: "Their arguments", kind: "json", hint: '{"ngram_size": 3}' },
    ],
  },
  {
    title: "Choices and beams",
    controls: [
      whole("n", "Choices", "1"),
      flag("use_beam_search", "Beam search"),
      number("length_penalty", "Length penalty", "1"),
      whole("top_logprobs", "Alternatives shown", "0", { initial: "5" }),
    ],
  },
  {
    title: "Prompt",
    controls: [
      {
        field: "suffix",
        label: "Suffix",
        kind: "code",
        hint: "Text after the gap to fill",
        mode: "completion",
      },
      flag("token_healing", "Heal the last token", { mode: "completion" }),
      flag("echo", "Score the prompt too", { mode: "completion" }),
      flag("add_special_tokens", "Add the start token", { initial: true, mode: "completion" }),
      {
        field: "chat_template_kwargs",
        label: "Template variables",
        kind: "json",
        hint: '{"enable_thinking": false}',
        mode: "chat",
      },
      whole("truncate_prompt_tokens", "Keep the last tokens", "all"),
    ],
  },
];

export const CONTROLS = [...SHARED, ...DECODING].flatMap((group) => group.controls);
