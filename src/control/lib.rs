//! The control socket's requests, replies and client.
