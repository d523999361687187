//! Completes a sandbox from outside while its command waits: the network, and a session's writable mounts.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;

use parking_lot::{Mutex, MutexGuard};

use crate::linux::crossings::Crossings;
use crate::linux::live_mount;
use crate::linux::namespace::Namespaces;
use crate::network::proxy::Proxy;
use crate::{Mount, PortBlock, helper};

/// Filled in once bubblewrap has made the namespaces.
#[derive(Default)]
pub(crate) struct Running {
    pub namespaces: Option<Arc<Namespaces>>,
    pub crossings: Option<Crossings>,
    pub failure: Option<String>,
    pub is_released: bool,
}

impl Running {
    pub fn kill(&self) {
        if let Some(namespaces) = &self.namespaces {
            namespaces.kill();
        }
    }
}

pub(crate) struct Start {
    /// bubblewrap and [`helper::ENTER`] report here, and a byte in return releases the command.
    pub channel: UnixStream,
    pub running: Arc<Mutex<Running>>,
    pub proxy: Arc<Proxy>,
    pub ports: Option<PortBlock>,
    /// Present for a session. bubblewrap rereads the whole mount table for each mount, so crew makes these.
    pub session_mounts: Option<Vec<Mount>>,
    /// Nothing is sent: dropping it says that the set-up has ended.
    pub _under_way: Sender<()>,
}

impl Start {
    /// Returns at once; a thread does the rest when the command has been spawned.
    pub fn await_bubblewrap(self) -> io::Result<()> {
        let complete = move || {
            if let Err(failure) = self.complete() {
                let mut running = self.running.lock();
                running.failure = Some(failure);
                running.kill();
                // So that nothing waits on in a sandbox whose first process is unknown.
                let _ = self.channel.shutdown(std::net::Shutdown::Write);
            }
        };
        let thread = thread::Builder::new().name("sandbox-start".to_owned());
        thread.spawn(complete).map(drop)
    }

    fn complete(&self) -> Result<(), String> {
        let mut reports = BufReader::new(&self.channel);
        let (mut running, namespaces) = self
            .connect(&mut reports)
            .map_err(|error| format!("its network could not be connected: {error}"))?;
        if let Some(mounts) = &self.session_mounts {
            drop(running);
            // By then bubblewrap has made its own mounts, and changed the root.
            if !(reports.lines().map_while(Result::ok)).any(|line| line == helper::ENTER) {
                return Ok(());
            }
            running = self.running.lock();
            live_mount::add(&namespaces, mounts)
                .map_err(|error| format!("its directories could not be mounted: {error}"))?;
        }
        running.is_released = (&self.channel).write_all(&[0]).is_ok();
        Ok(())
    }

    /// Waits for bubblewrap's first report, which names the sandbox's first process.
    fn connect(
        &self,
        reports: &mut impl BufRead,
    ) -> io::Result<(MutexGuard<'_, Running>, Arc<Namespaces>)> {
        // Unless it has failed, bubblewrap says no more until the command ends, so no report is lost in the buffer.
        let mut line = String::new();
        reports.read_line(&mut line)?;
        let report: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
        let process = report["child-pid"]
            .as_i64()
            .ok_or_else(|| io::Error::other("bubblewrap made no namespaces"))?;
        let network_inode = report["net-namespace"].as_u64();
        let namespaces = Arc::new(Namespaces::of(process as i32, network_inode)?);
        let mut running = self.running.lock();
        running.namespaces = Some(Arc::clone(&namespaces));
        let proxy = Arc::clone(&self.proxy);
        running.crossings = Some(Crossings::open(Arc::clone(&namespaces), proxy, self.ports)?);
        Ok((running, namespaces))
    }
}
