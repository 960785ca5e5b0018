//! Reads a command line, and says what to write in place of a flag or a command that Sconce lacks.
//!
//! clap offers whatever is spelled alike, which for another program's flag is seldom what was meant.

mod foreign;

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{Command, CommandFactory, Error, Parser};

use self::foreign::{Advice, COMMANDS, FLAGS, advice_on};
use super::command::Cli;

const MOST_TYPOS: usize = 2;

pub fn parse(command_line: &[OsString]) -> Result<Cli, Error> {
    Cli::try_parse_from(command_line).map_err(|error| {
        let words = command_line.iter().skip(1).map(|word| word.to_string_lossy().into_owned());
        reworded(&error, &Vec::from_iter(words.take_while(|word| word != "--"))).unwrap_or(error)
    })
}

fn reworded(error: &Error, words: &[String]) -> Option<Error> {
    let mut program = Cli::command();
    program.build();
    let mut command = program.find_subcommand(words.first()?).unwrap_or(&program).clone();
    let mut flags = words.iter().filter_map(|word| word.split('=').next());
    let flag = match error.kind() {
        ErrorKind::InvalidSubcommand => {
            let name = error.get(ContextKind::InvalidSubcommand)?.to_string();
            let message = format!("unrecognized subcommand '{name}'\n\n  tip: {}", command_hint(&name)?);
            return Some(command.error(error.kind(), message));
        }
        // clap reads `-ngl` as three flags, and names the first.
        ErrorKind::UnknownArgument => {
            let named = error.get(ContextKind::InvalidArg)?.to_string();
            let is_it = |flag: &&str| *flag == named || named.len() == 2 && flag.starts_with(&named);
            flags.find(is_it).filter(|flag| flag.starts_with('-') && !flag.contains(' '))?
        }
        // And `-hf` as a call for help.
        ErrorKind::DisplayHelp => {
            flags.find(|flag| flag.starts_with("-h") && advice_on(FLAGS, flag).is_some())?
        }
        _ => return None,
    };
    let tip =
        flag_hint(&program, &command, flag).map(|hint| format!("\n\n  tip: {hint}")).unwrap_or_default();
    Some(command.error(ErrorKind::UnknownArgument, format!("unexpected argument '{flag}' found{tip}")))
}

fn command_hint(name: &str) -> Option<String> {
    let is_model = name.contains(['/', ':', '.']);
    match advice_on(COMMANDS, name) {
        Some(Advice::Use(ours)) => Some(format!("here that is 'sconce {ours}'")),
        Some(Advice::Note(note)) => Some(note.to_owned()),
        None => {
            is_model.then(|| format!("put a command first: 'sconce serve {name}' or 'sconce run {name}'"))
        }
    }
}

fn flag_hint(program: &Command, command: &Command, given: &str) -> Option<String> {
    let flag = given.replace('_', "-");
    // A long flag may have lost a dash.
    let own = format!("--{}", flag.trim_start_matches('-'));
    if own.len() > 3 && has(command, &own) {
        return Some(format!("here that is '{own}'"));
    }
    match advice_on(FLAGS, &flag) {
        Some(Advice::Note(note)) => Some(note.replace("COMMAND", verb(command))),
        Some(Advice::Use(ours)) => {
            let mut choices = ours.split(" or ");
            let here = choices.clone().find(|ours| has(command, ours));
            here.map(|ours| format!("here that is '{ours}'"))
                .or_else(|| choices.find_map(|ours| elsewhere(program, command, ours)))
        }
        None => elsewhere(program, command, &own).or_else(|| misspelled(command, &own)),
    }
}

/// For a flag that only other commands have.
fn elsewhere(program: &Command, command: &Command, flag: &str) -> Option<String> {
    let owner = program.get_subcommands().find(|other| has(other, flag))?;
    let field = flag.trim_start_matches('-').replace('-', "_");
    let is_control = |arg: &clap::Arg| arg.get_id() == &field && arg.get_help_heading() == Some("Decoding");
    Some(match command.get_name() == "serve" && owner.get_arguments().any(is_control) {
        true => format!("send '{field}' in each request; '{flag}' is a flag of 'sconce run'"),
        false => format!("'{flag}' is a flag of 'sconce {}'", owner.get_name()),
    })
}

fn misspelled(command: &Command, flag: &str) -> Option<String> {
    let flag = flag.trim_start_matches('-');
    let longs = || command.get_arguments().filter_map(clap::Arg::get_long);
    let typos = |long: &str| strsim::damerau_levenshtein(long, flag);
    let nearest =
        longs().min_by_key(|long| typos(long)).filter(|long| typos(long) <= MOST_TYPOS.min(flag.len() / 4));
    let completed =
        || longs().filter(|long| flag.len() > 3 && long.starts_with(flag)).min_by_key(|long| long.len());
    nearest.or_else(completed).map(|long| format!("a similar argument exists: '--{long}'"))
}

/// `flag` may have a value after it.
fn has(command: &Command, flag: &str) -> bool {
    let long = flag.trim_start_matches('-').split(' ').next();
    command.get_arguments().any(|arg| arg.get_long() == long)
}

fn verb(command: &Command) -> &str {
    if command.has_subcommands() { "serve" } else { command.get_name() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tip(line: &str) -> String {
        let error =
            parse(&Vec::from_iter(format!("sconce {line}").split(' ').map(OsString::from))).err().unwrap();
        assert_eq!(error.exit_code(), 2, "{line}");
        let text = error.render().to_string();
        text.lines().find_map(|line| line.strip_prefix("  tip: ")).unwrap_or_default().to_owned()
    }

    #[test]
    fn a_mistake_gets_the_hint_for_what_was_meant() {
        for (line, hint) in [
            ("serve --ctx-size 4096", "'--max-model-len'"),
            ("serve --ctx_size=4096", "'--max-model-len'"),
            ("run m -c 4096", "'--max-model-len'"),
            ("serve --model a/b", "'sconce serve MODEL'"),
            ("run -m x.gguf", "'sconce run MODEL'"),
            ("-m x.gguf", "'sconce serve MODEL'"),
            ("serve -hf a/b:Q4_K_M", "'sconce serve MODEL'"),
            ("serve -ngl 99", "--device"),
            ("serve -np 4", "'--max-num-seqs'"),
            ("serve -t 4", "'--threads'"),
            ("serve --enable-auto-tool-choice", "leave it out"),
            ("serve --tensor-parallel-size 2", "one device"),
            ("serve --max_model_len 9", "'--max-model-len'"),
            ("serve -threads 9", "'--threads'"),
            ("serve --temp 0.7", "send 'temperature' in each request"),
            ("serve --top-p 0.7", "send 'top_p' in each request"),
            ("run m --temp 0.7", "'--temperature'"),
            ("run m -n 20", "'--max-tokens'"),
            ("run m --format json", "--schema"),
            ("run m --port 1", "'--url'"),
            ("run m --base-url x", "'--url'"),
            ("bench --url x", "'--base-url'"),
            ("run m --max-num-seqs 1", "a flag of 'sconce serve'"),
            ("rm m -f", "'--yes'"),
            ("serve --models-max 2", "'--memory-budget'"),
            ("run m --keepalive 5m", "'--keep-alive' is a flag of 'sconce serve'"),
            ("run m --reasoning-budget 0", "'--thinking-budget'"),
            ("create mine", "--config"),
            ("serve --prot 1", "'--port'"),
            ("serve --kv-cache-dt int8", "'--kv-cache-dtype'"),
            ("chat", "'sconce run'"),
            ("download a/b", "'sconce pull'"),
            ("a/b", "'sconce run a/b'"),
            ("sevre", "'serve'"),
        ] {
            assert!(tip(line).contains(hint), "{line}: {}", tip(line));
        }
        for line in ["serve --max-batch-size 4", "serve --размер 4", "serve -я", "serve --yarn-beta-slow 1"]
        {
            assert_eq!(tip(line), "", "{line}");
        }
    }

    #[test]
    fn hints_name_only_flags_and_commands_that_exist() {
        let mut program = Cli::command();
        program.build();
        for &(theirs, advice) in FLAGS {
            let (Advice::Use(text) | Advice::Note(text)) = advice;
            for ours in text.split([' ', '\'', ',', ';']).filter(|word| word.starts_with("--")) {
                assert!(program.get_subcommands().any(|command| has(command, ours)), "{theirs}: {ours}");
            }
        }
        for &(_, advice) in COMMANDS {
            assert!(!matches!(advice, Advice::Use(ours) if program.find_subcommand(ours).is_none()));
        }
        let mut all = Vec::from_iter(FLAGS.iter().flat_map(|(theirs, _)| theirs.split(' ')));
        all.sort_unstable();
        assert_eq!(all.windows(2).find(|pair| pair[0] == pair[1]), None);
    }
}
