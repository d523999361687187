//! The control socket's requests and replies, and a blocking client for it.
//!
//! One line of JSON goes in, and [`Frame`]s come back, one a line, ending with an [`Answer`].
//! A session's own socket speaks the same way. Nothing here needs an async runtime, so commands
//! and the session host start quickly and stay small.

mod answer;
mod client;
mod overview;
mod request;
mod session;
mod socket;

pub use answer::{Answer, Data, Exit, Frame, Line, Tone};
pub use client::{Client, Error, Subscription, TEMPORARY_HOST_COMMAND, ask_session, ask_socket};
pub use overview::{ActorHealth, Held, Overview, Queued, SilentMachine, SourceView, Watcher};
pub use request::{
    Action, Envelope, PROTOCOL, Report, Request, Seen, Selection, Variables, WorkflowAnswer,
};
pub use session::{
    Confinement, LAUNCHING_TIME, PUBLISH_COMMAND, SESSION_HOST_COMMAND, SESSION_SOCKET_VARIABLE,
    SessionFiles, SessionPlan, TYPING_COMMAND, without_session,
};
pub use socket::{IN_SESSION_LIMIT, bind, connect, encode, read_line};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
