//! How the families that write their replies in channels spell them.

/// A reply in channels may reason more than once, and all of its markers are kept from the client.
#[derive(Debug, PartialEq)]
pub struct Channels {
    /// The spellings that may be special tokens. None of them ends a reply.
    pub markers: &'static [&'static str],
    /// The spellings of the tokens that end a reply.
    pub endings: &'static [&'static str],
    /// The usual text before and after reasoning.
    pub thought: [&'static str; 2],
    /// Each starts a header, or reasoning where there are no `headers`.
    pub openers: &'static [&'static str],
    pub closer: &'static str,
    /// After a marker, the model's own words go on from one of these.
    pub text_starts: &'static [&'static str],
    /// Present if every message has a header, answers and calls too.
    pub headers: Option<Headers>,
}

#[derive(Debug, PartialEq)]
pub struct Headers {
    /// Starts each header. The prompt has written the first.
    pub role: &'static str,
    /// Comes before the name of a channel.
    pub channel: &'static str,
    /// Comes before the name of whoever a message is for.
    pub recipient: &'static str,
    /// The recipient that the model names itself by.
    pub own_name: &'static str,
    pub end: &'static str,
    /// Regexes for what follows `role` in each kind of header. A preamble is text for the user before a call.
    pub thought: &'static str,
    pub preamble: &'static str,
    pub answer: &'static str,
    /// A regex for a false start, which may come before any of those.
    pub false_start: &'static str,
}

impl Channels {
    /// gpt-oss's format.
    pub const HARMONY: &'static Self = &Self {
        markers: &["<|channel|>", "<|message|>", "<|constrain|>", "<|start|>", "<|end|>"],
        endings: &["<|return|>", "<|call|>"],
        thought: ["<|channel|>analysis<|message|>", "<|end|><|start|>assistant"],
        openers: &["<|start|>", "<|channel|>"],
        closer: "<|end|>",
        text_starts: &["<|message|>"],
        headers: Some(Headers {
            role: "<|start|>assistant",
            channel: "<|channel|>",
            recipient: " to=",
            own_name: "assistant",
            end: "<|message|>",
            thought: r"<\|channel\|>analysis<\|message\|>",
            preamble: r"<\|channel\|>commentary<\|message\|>",
            answer: r"<\|channel\|>final(( | ?<\|constrain\|>)(json|JSON))?<\|message\|>",
            false_start: r"<\|channel\|>commentary( to=assistant)?",
        }),
    };

    pub const GEMMA_4: &'static Self = &Self {
        markers: &["<|channel>", "<channel|>"],
        endings: &["<turn|>", "<|tool_response>"],
        thought: ["<|channel>thought\n", "<channel|>"],
        openers: &["<|channel>thought\n", "<|channel>thought"],
        closer: "<channel|>",
        text_starts: &["\n", "<channel|>"],
        headers: None,
    };

    pub fn has_headers(&self) -> bool {
        self.headers.is_some()
    }

    /// Those that a chat template writes.
    pub fn used_by(template_source: &str) -> Option<&'static Self> {
        let is_written = |marker: &&str| template_source.contains(marker);
        [Self::HARMONY, Self::GEMMA_4].into_iter().find(|it| it.markers[..2].iter().all(is_written))
    }
}
