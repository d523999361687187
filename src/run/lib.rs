//! The run record and its state machine.
