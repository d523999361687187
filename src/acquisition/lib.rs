//! Bundle discovery and the source protocol.
