//! A chat in a real pseudo-terminal.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use crate::model::{BOT, Gate, says};
use crate::run::run;
use crate::server::Server;
use crate::several::site::Site;
use crate::support::terminal::Terminal;

const UP: &str = "\x1b[A";
const LEFT: &str = "\x1b[D";

struct Desk {
    server: Server,
    /// The latest prompt, with `|` for each special token.
    prompt: Arc<Mutex<String>>,
    state: TempDir,
}

impl Desk {
    fn new() -> Self {
        let (prompt, script) = (Arc::new(Mutex::new(String::new())), says(&["Да"]));
        let seen = Arc::clone(&prompt);
        let server = Server::start(Arc::new(move |history| {
            if history.last() == Some(&BOT) {
                let bytes = history.iter().map(|&token| u8::try_from(token).unwrap_or(b'|'));
                *seen.lock().unwrap() = String::from_utf8(bytes.collect()).unwrap();
            }
            script(history)
        }));
        Self { server, prompt, state: tempfile::tempdir().unwrap() }
    }

    fn open(&self, flags: &[&str]) -> Terminal {
        Terminal::start(run(self.server.port, flags).env("XDG_STATE_HOME", self.state.path()))
    }

    /// The prompt that these keys lead to.
    #[track_caller]
    fn ask(&self, terminal: &mut Terminal, keys: &str) -> String {
        terminal.say(keys);
        assert!(terminal.until(" tokens in ").contains("Да\r\n"));
        self.prompt.lock().unwrap().clone()
    }
}

#[test]
fn keys_edit_the_line_and_commands_never_reach_the_model() {
    let desk = Desk::new();
    let mut terminal = desk.open(&[]);
    assert_eq!(desk.ask(&mut terminal, &format!("雨雪x\x7f{LEFT}и\r")), "|雨и雪||");
    assert_eq!(desk.ask(&mut terminal, &format!("{UP}!\r")), "|雨и雪||Да||雨и雪!||");
    for (keys, shown) in [
        ("/help\r", "Forget the conversation"),
        ("/set x\r", "There is no command /set"),
        ("dropped\x03", "/bye leaves"),
        ("/clear\r", "[cleared]"),
    ] {
        terminal.say(keys);
        terminal.until(shown);
    }
    assert_eq!(desk.ask(&mut terminal, "/usr/bin\\\rnext\r"), "|/usr/bin\nnext||");
    let pasted = desk.ask(&mut terminal, "\x1b[200~one\\\rtwo\x1b[201~\r");
    assert_eq!(pasted, "|/usr/bin\nnext||Да||one\\\ntwo||");
    terminal.say("/bye\r");
    assert_eq!((terminal.exit_code(), desk.prompt.lock().unwrap().clone()), (Some(0), pasted));
}

#[test]
fn the_history_outlasts_a_chat_in_a_private_file_unless_that_is_turned_off() {
    let desk = Desk::new();
    assert_eq!(desk.ask(&mut desk.open(&[]), "первый\r"), "|первый||");
    assert_eq!(desk.ask(&mut desk.open(&["--no-history"]), &format!("{UP}secret\r")), "|secret||");
    let mut terminal = desk.open(&[]);
    assert_eq!(desk.ask(&mut terminal, &format!("{UP}\r")), "|первый||");
    terminal.say("\x04");
    assert_eq!(terminal.exit_code(), Some(0));
    let file = desk.state.path().join("sconce/history");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "#V2\nпервый\n");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_model_that_the_server_refuses_is_known_before_anything_is_typed() {
    let site = Site::start(&["ab", "huge"]);
    let mut terminal = Terminal::start(&run(site.port, &["huge", "--no-history"]));
    assert!(!terminal.until("error: the model: huge needs").contains("> "));
    assert_eq!(terminal.exit_code(), Some(1));
}

#[test]
fn ctrl_c_stops_each_reply_and_the_chat_goes_on() {
    let (gate, state) = (Gate::closed(), tempfile::tempdir().unwrap());
    let server = Server::start(gate.before(says(&["Да"])));
    // A warning shows that the server has taken the request.
    let mut terminal =
        Terminal::start(run(server.port, &["--length-penalty", "2"]).env("XDG_STATE_HOME", state.path()));
    for _ in 0..2 {
        terminal.say("Hi\r");
        terminal.until("has no effect");
        terminal.press("\x03");
        terminal.until("[stopped]");
    }
    gate.open();
    terminal.say("Hi\r");
    terminal.until("Да");
}
