//! Arguments, rendering and exit codes.
