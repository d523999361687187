//! The proxy and the ports through which a sandbox meets the network, on every system.

pub(crate) mod allowlist;
pub(crate) mod gateway;
pub(crate) mod ports;
pub(crate) mod proxy;
pub(crate) mod relay;
pub(crate) mod remotes;
pub(crate) mod upstream;
