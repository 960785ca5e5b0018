//! `sconce run`: one answer, or a chat, from a model in this process or on a server.

mod chat;
mod continuation;
mod controls;
mod editor;
mod flags;
mod local;
mod options;
mod output;
mod remote;
mod session;
mod start;

pub use self::flags::RunFlags;
pub use self::start::run;
