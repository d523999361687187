//! Git layouts that provisioning must handle.
