//! The gated role workflow, and the verification that it shares with `crew done`.

mod clock;
pub mod verification;
