//! The todo-txt source.
