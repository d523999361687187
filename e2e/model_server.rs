//! A loopback stand-in for the model providers that real agent CLIs call.
