//! Setting crew up.
