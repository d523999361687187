//! What a workflow needs of a context.
