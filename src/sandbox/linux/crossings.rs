//! Every way through a sandbox's network namespace: the proxy, allowed loopback ports, and the run's own ports.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use crate::PortBlock;
use crate::linux::namespace::Namespaces;
use crate::network::gateway::{Entrance, Gateway};
use crate::network::proxy::{self, Proxy};
use crate::network::relay::relay;

/// Above the ports that the kernel hands out, and private to the sandbox's network namespace.
pub(crate) const PROXY_PORT: u16 = 61_080;

pub(crate) struct Crossings {
    namespaces: Arc<Namespaces>,
    proxy: Arc<Proxy>,
    ports: Option<PortBlock>,
    /// Held open for as long as the sandbox runs.
    fixed: Vec<Arc<Entrance>>,
    /// Those of its ports that something on the host holds.
    taken: Vec<u16>,
    loopback: BTreeMap<SocketAddr, Arc<Entrance>>,
    gateway: Gateway,
}

impl Crossings {
    pub fn open(
        namespaces: Arc<Namespaces>,
        proxy: Arc<Proxy>,
        ports: Option<PortBlock>,
    ) -> io::Result<Self> {
        let (gateway, serving) = (Gateway::start()?, Arc::clone(&proxy));
        let listener = namespaces.listen((Ipv4Addr::LOCALHOST, PROXY_PORT).into())?;
        let fixed = vec![gateway.open(listener, move |client| serving.serve(client))?];
        let mut crossings = Self {
            namespaces,
            proxy,
            ports,
            fixed,
            taken: Vec::new(),
            loopback: BTreeMap::new(),
            gateway,
        };
        for port in ports.into_iter().flat_map(PortBlock::ports) {
            match crossings.forward_inwards(port) {
                Ok(entrance) => crossings.fixed.push(entrance),
                Err(error) => {
                    crossings.taken.push(port);
                    tracing::warn!(
                        module = "sandbox",
                        event = "port_not_forwarded",
                        "port {port} is not reachable from outside the sandbox until it is free: {error}"
                    );
                }
            }
        }
        crossings.follow_allowlist();
        Ok(crossings)
    }

    pub fn forward_freed_ports(&mut self) {
        for port in std::mem::take(&mut self.taken) {
            match self.forward_inwards(port) {
                Ok(entrance) => self.fixed.push(entrance),
                Err(_) => self.taken.push(port),
            }
        }
    }

    fn forward_inwards(&self, port: u16) -> io::Result<Arc<Entrance>> {
        let namespaces = Arc::clone(&self.namespaces);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        self.gateway.open(listener, move |client| {
            // A dev server told to listen on `localhost` may have chosen either family.
            let server = namespaces
                .connect((Ipv4Addr::LOCALHOST, port).into())
                .or_else(|_| namespaces.connect((Ipv6Addr::LOCALHOST, port).into()))?;
            relay(client, &server);
            Ok(())
        })
    }

    /// Listens inside on each allowed loopback port, and on no other.
    pub fn follow_allowlist(&mut self) {
        let mut before = std::mem::take(&mut self.loopback);
        for destination in self.proxy.allowlist().loopback_destinations() {
            let address: IpAddr = match destination.host {
                url::Host::Ipv4(address) => address.into(),
                url::Host::Ipv6(address) => address.into(),
                url::Host::Domain(_) => Ipv4Addr::LOCALHOST.into(),
            };
            let address = SocketAddr::new(address, destination.port);
            // One of the run's own ports would be forwarded out and back in without end.
            let is_own = |block: PortBlock| block.ports().contains(&destination.port);
            if self.loopback.contains_key(&address) || self.ports.is_some_and(is_own) {
                continue;
            }
            let open = || {
                let guard = Arc::clone(&self.proxy);
                let handler = move |client: &_| {
                    let addresses = proxy::resolve(&destination)?;
                    if addresses.iter().any(|it| guard.is_review_page(it)) {
                        return Err(io::ErrorKind::PermissionDenied.into());
                    }
                    proxy::connect(&addresses).map(|server| relay(client, &server))
                };
                self.gateway.open(self.namespaces.listen(address)?, handler)
            };
            match before.remove(&address).map_or_else(open, Ok) {
                Ok(entrance) => drop(self.loopback.insert(address, entrance)),
                Err(error) => tracing::warn!(
                    module = "sandbox",
                    event = "loopback_not_forwarded",
                    "{address} is reachable only through the proxy: {error}"
                ),
            }
        }
        drop(before);
        self.gateway.wake();
    }
}
