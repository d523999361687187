//! The workflow's MCP server, and the calls that it shares with `crew workflow`.

mod call;
mod server;

pub use call::{Call, CallResult, Caller, interrupted, require_authority};
pub use server::serve;
