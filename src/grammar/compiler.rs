//! Turns constraints into guides, under limits and with a cache.

use std::sync::{Arc, OnceLock};

use llguidance::ParserFactory;
use llguidance::toktrie::TokEnv;

use super::automaton::{Automaton, Tables};
use super::cache::Cache;
use super::compiled::Compiled;
use super::compose::Then;
use super::cursor::Cursor;
use super::isolation::{catch_panic, isolated};
use super::messages::Messages;
use super::source::Source;
use super::vocabulary::Vocabulary;
use super::{
    Constraint, Context, Either, Grammar, GrammarError, Guide, GuideOptions, Lark, Matcher, Reasoning,
    Result, Schema, Sharing, StringGrammar,
};
use crate::text::{Channels, Tokenizer};

const CACHED_GRAMMARS: usize = 32;
const CACHED_GRAMMAR_BYTES: usize = 96 << 20;
/// One request may bring a schema for each of many tools.
const CACHED_SCHEMAS: usize = 256;
const CACHED_SCHEMA_BYTES: usize = 32 << 20;

/// Its methods may block for seconds, unless the `cancel` flag of their options is set.
pub struct Compiler {
    tokenizer: Arc<Tokenizer>,
    backend: OnceLock<Result<Backend>>,
    grammars: Cache<Source, Arc<Compiled>>,
    schemas: Cache<String, Arc<Schema>>,
}

struct Backend {
    vocabulary: Arc<Vocabulary>,
    factory: ParserFactory,
}

/// What may end a reply whose messages have headers.
#[derive(Default)]
pub struct LastMessage {
    /// With its header.
    pub call: Option<Box<dyn Matcher>>,
    /// Without its header.
    pub answer: Option<Box<dyn Matcher>>,
    /// Whether other text for the user may come before it.
    pub may_follow_text: bool,
}

impl Compiler {
    pub fn new(tokenizer: Arc<Tokenizer>) -> Self {
        let grammars = Cache::new(CACHED_GRAMMARS, CACHED_GRAMMAR_BYTES);
        let schemas = Cache::new(CACHED_SCHEMAS, CACHED_SCHEMA_BYTES);
        Self { tokenizer, backend: OnceLock::new(), grammars, schemas }
    }

    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    pub fn guide(&self, constraint: &Constraint, options: &GuideOptions) -> Result<Guide> {
        self.guide_for(self.matcher_for(constraint, options)?, options)
    }

    /// A guide to the reasoning that `options` ask for, followed by a `reply`.
    pub fn guide_for(&self, reply: Box<dyn Matcher>, options: &GuideOptions) -> Result<Guide> {
        let (channels, [opener, closer]) = (self.tokenizer.channels, self.tokenizer.reasoning_markers);
        if let Some(channels) = channels.filter(|channels| channels.has_headers()) {
            let last = LastMessage { answer: Some(reply), ..LastMessage::default() };
            return self.guide_for_messages(channels, last, options);
        }
        let thought = |start: &str| {
            let mut lark =
                Lark::with_markers(channels.map_or(vec![opener, closer], |it| it.markers.to_vec()));
            let body = lark.until(Lark::ANY_TEXT, closer);
            self.matcher(&lark.finish(&format!("{} {body} {}", Lark::literal(start), Lark::GAP)), options)
        };
        let matcher = match options.reasoning {
            Reasoning::Off => reply,
            Reasoning::Open => Box::new(Then::new(thought("")?, reply)),
            Reasoning::Optional => {
                let reasoned = Box::new(Then::new(thought(opener)?, reply.copy(Sharing::Trial)));
                Box::new(Either::new(&[opener], reasoned, reply, &self.tokenizer))
            }
        };
        Guide::new(matcher, Arc::clone(&self.backend()?.vocabulary), options)
    }

    /// A guide to a reply whose messages have headers. With reasoning off, the prompt has begun the answer.
    pub fn guide_for_messages(
        &self,
        channels: &Channels,
        last: LastMessage,
        options: &GuideOptions,
    ) -> Result<Guide> {
        let LastMessage { call, answer, may_follow_text } = last;
        let lark = || Lark::with_markers(channels.markers.iter().copied());
        let after = |start: &str, rest| -> Result<Box<dyn Matcher>> {
            Ok(Box::new(Then::new(self.matcher(&lark().finish(start), options)?, rest)))
        };
        let matcher = match (&channels.headers, answer, call) {
            (Some(headers), answer, call) if options.reasoning != Reasoning::Off => {
                // A model that is kept from the message that it wants must not reason or stall instead.
                let is_free = answer.is_some() && call.is_some();
                let false_start = if is_free { format!("({})?", headers.false_start) } else { String::new() };
                let header = |kinds: &[&str]| format!("/{false_start}({})/", kinds.join("|"));
                let kinds = [headers.thought, headers.preamble, headers.answer];
                let mut aside = lark();
                let text = aside.text_without(channels.markers);
                let start = format!(
                    "{} {} {}",
                    header(if may_follow_text { &kinds } else { &kinds[..1] }),
                    aside.until(&text, channels.closer),
                    Lark::literal(headers.role)
                );
                let answer = answer.map(|answer| after(&header(&[headers.answer]), answer)).transpose()?;
                let last = answer.into_iter().chain(call).collect();
                Box::new(Messages::new(self.matcher(&aside.finish(&start), options)?, is_free, last))
            }
            (_, Some(answer), _) => answer,
            (_, None, Some(call)) => after(&Lark::literal(channels.thought[1]), call)?,
            (_, None, None) => return Err(GrammarError::invalid("no text matches it")),
        };
        Guide::new(matcher, Arc::clone(&self.backend()?.vocabulary), options)
    }

    pub fn matcher_for(&self, constraint: &Constraint, options: &GuideOptions) -> Result<Box<dyn Matcher>> {
        // Most schemas have no fault, and a trial would double the time that they take.
        let hopeful = constraint.grammar(Context { makes_trials: false, ..self.context(options) })?;
        self.matcher(&hopeful, options).or_else(|error| {
            let checked = constraint.grammar(self.context(options))?;
            if checked.source == hopeful.source { Err(error) } else { self.matcher(&checked, options) }
        })
    }

    pub fn matcher(&self, grammar: &Grammar, options: &GuideOptions) -> Result<Box<dyn Matcher>> {
        Ok(Box::new(Automaton::new(self.cursor(grammar, options)?, self.tables(grammar, options)?)))
    }

    /// A constraint on the contents of a string in the reply, and not on the reply itself.
    pub fn string_grammar(&self, constraint: &Constraint, options: &GuideOptions) -> Result<StringGrammar> {
        let grammar = constraint.grammar(self.context(options))?;
        Ok(StringGrammar::new(self.cursor(&grammar, options)?, self.tables(&grammar, options)?))
    }

    fn tables(&self, grammar: &Grammar, options: &GuideOptions) -> Result<Tables> {
        let Backend { vocabulary, factory } = self.backend()?;
        // An ending token that counted as text would cut the output short.
        let markers = (grammar.markers.iter().filter_map(|marker| self.tokenizer.id_of(marker)))
            .filter(|token| self.tokenizer.is_special(*token) && !options.endings.contains(token))
            .collect();
        Ok(Tables {
            vocabulary: Arc::clone(vocabulary),
            slicer: factory.slicer(),
            markers,
            closers: grammar.closers.clone(),
            decodes_escapes: grammar.decodes_escapes,
            ignored: grammar.ignored.iter().cloned().collect(),
        })
    }

    pub fn context<'a>(&'a self, options: &'a GuideOptions) -> Context<'a> {
        Context {
            tokenizer: &self.tokenizer,
            schemas: &self.schemas,
            cancel: &options.cancel,
            cached_only: options.cached_only,
            makes_trials: true,
        }
    }

    pub(super) fn cursor(&self, grammar: &Grammar, options: &GuideOptions) -> Result<Cursor> {
        options.cancel.check()?;
        if options.cached_only && self.backend.get().is_none() {
            return Err(GrammarError::NotCompiled);
        }
        let Backend { vocabulary, factory } = self.backend()?;
        let compiled = self.grammars.get_or_make(&grammar.source, || {
            self.context(options).check_may_compile()?;
            let compiled = isolated(|| Compiled::new(factory, &grammar.source, &options.cancel))?;
            let bytes = compiled.bytes;
            Ok((Arc::new(compiled), bytes))
        })?;
        Ok(Cursor::new(compiled, Arc::clone(vocabulary)))
    }

    fn backend(&self) -> Result<&Backend> {
        let build = || {
            let vocabulary = Arc::new(Vocabulary::new(Arc::clone(&self.tokenizer)));
            let mut factory = ParserFactory::new_simple(&(Arc::clone(&vocabulary) as TokEnv))?;
            factory.quiet();
            Ok(Backend { vocabulary, factory })
        };
        self.backend.get_or_init(|| catch_panic(build)).as_ref().map_err(Clone::clone)
    }
}
