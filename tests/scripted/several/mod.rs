//! Several models in one server.

mod config;
mod faults;
mod naming;
mod room;
pub mod site;
