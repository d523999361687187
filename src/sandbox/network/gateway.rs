//! Accepts the connections that cross a sandbox's boundary. One thread sleeps on all of its listeners.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crew_process::Environment;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

use crate::network::proxy::Proxy;
use crate::network::relay::connection_thread;

const MAXIMUM_CONNECTIONS: usize = 512;

type Handler = Arc<dyn Fn(&TcpStream) -> io::Result<()> + Send + Sync>;

pub(crate) struct Entrance {
    listener: TcpListener,
    handler: Handler,
}

/// Dropping it closes every listener and connection.
pub(crate) struct Gateway {
    entrances: Arc<Mutex<Vec<Weak<Entrance>>>>,
    waker: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Gateway {
    pub fn start() -> io::Result<Self> {
        let entrances = Arc::new(Mutex::default());
        let (waker, woken) = UnixStream::pair()?;
        let shared = Arc::clone(&entrances);
        let thread = thread::Builder::new()
            .name("sandbox-gateway".to_owned())
            .spawn(move || accept(&shared, &woken))?;
        Ok(Self {
            entrances,
            waker,
            thread: Some(thread),
        })
    }

    /// Serves `listener` until the result is dropped and the gateway next [wakes](Self::wake).
    pub fn open(
        &self,
        listener: TcpListener,
        handler: impl Fn(&TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<Arc<Entrance>> {
        listener.set_nonblocking(true)?;
        let handler = Arc::new(handler);
        let entrance = Arc::new(Entrance { listener, handler });
        self.entrances.lock().push(Arc::downgrade(&entrance));
        self.wake();
        Ok(entrance)
    }

    pub fn wake(&self) {
        let _ = (&self.waker).write(&[0]);
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.waker.shutdown(Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn accept(entrances: &Mutex<Vec<Weak<Entrance>>>, mut woken: &UnixStream) {
    let mut connections: Vec<Weak<TcpStream>> = Vec::new();
    loop {
        let open: Vec<_> = entrances.lock().iter().filter_map(Weak::upgrade).collect();
        let listeners = open.iter().map(|entrance| entrance.listener.as_fd());
        let readable = |descriptor| PollFd::new(descriptor, PollFlags::POLLIN);
        let mut watched = Vec::from_iter(listeners.chain([woken.as_fd()]).map(readable));
        if poll(&mut watched, PollTimeout::NONE).is_err() {
            continue;
        }
        let ready = Vec::from_iter(watched.iter().map(|watch| watch.any().unwrap_or(false)));
        if ready[open.len()] && matches!(woken.read(&mut [0; 64]), Ok(0)) {
            break;
        }
        connections.retain(|connection| connection.strong_count() > 0);
        for (entrance, _) in open.iter().zip(ready).filter(|(_, ready)| *ready) {
            match entrance.listener.accept() {
                Ok((stream, _)) if connections.len() < MAXIMUM_CONNECTIONS => {
                    let (stream, handler) = (Arc::new(stream), Arc::clone(&entrance.handler));
                    connections.push(Arc::downgrade(&stream));
                    let _ = connection_thread().spawn(move || {
                        stream.set_nonblocking(false)?;
                        handler(&stream)
                    });
                }
                Ok(_) => {}
                // Out of descriptors: the listener stays readable, so wait rather than spin.
                Err(_) => thread::sleep(Duration::from_millis(20)),
            }
        }
    }
    for connection in connections.iter().filter_map(Weak::upgrade) {
        let _ = connection.shutdown(Shutdown::Both);
    }
}

/// Replaces the user's proxy settings with crew's proxy on `port`, or with none.
pub(crate) fn point_at_proxy(environment: &mut Environment, port: Option<u16>, proxy: &Proxy) {
    let loopback_too = proxy.allowlist().has_whole_loopback();
    let address = port.map(|port| format!("http://127.0.0.1:{port}"));
    let exceptions = port
        .filter(|_| !loopback_too)
        .map(|_| "localhost,127.0.0.1,::1".to_owned());
    for (name, value) in [
        ("http_proxy", &address),
        ("https_proxy", &address),
        ("all_proxy", &address),
        ("no_proxy", &exceptions),
    ] {
        for name in [name.to_owned(), name.to_ascii_uppercase()] {
            match value {
                Some(value) => environment.insert(name.into(), value.into()),
                None => environment.remove(std::ffi::OsStr::new(&name)),
            };
        }
    }
    if let Some(address) = address {
        // These outrank a proxy in the tools' own settings files, which is out of reach from inside.
        for name in [
            "npm_config_proxy",
            "npm_config_https_proxy",
            "YARN_HTTP_PROXY",
            "YARN_HTTPS_PROXY",
            "CARGO_HTTP_PROXY",
        ] {
            environment.insert(name.into(), address.clone().into());
        }
        environment.insert("NODE_USE_ENV_PROXY".into(), "1".into());
    }
    if let Some(port) = port {
        // Java reads none of the variables above, and since 3.9 Maven reads Java's settings only if told to.
        let java = ["http", "https"]
            .map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"));
        let maven = ["connector.http", "transport.apache"]
            .map(|transport| format!("-Daether.{transport}.useSystemProperties=true"));
        for (name, options) in [("JAVA_TOOL_OPTIONS", java), ("MAVEN_OPTS", maven)] {
            let value = environment.entry(name.into()).or_default();
            let space = if value.is_empty() { "" } else { " " };
            value.push(format!("{space}{}", options.join(" ")));
        }
    }
}
