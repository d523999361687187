//! Connects a sandbox's network from outside while its command waits.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;

use parking_lot::Mutex;

use crate::linux::crossings::Crossings;
use crate::linux::namespace::Namespaces;
use crate::network::proxy::Proxy;
use crate::{PortBlock, helper};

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
    pub has_own_network: bool,
    pub is_session: bool,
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
        self.connect(&mut reports)
            .map_err(|error| format!("its network could not be connected: {error}"))?;
        // By then bubblewrap has made its mounts, and changed the root.
        if self.is_session
            && !(reports.lines().map_while(Result::ok)).any(|line| line == helper::ENTER)
        {
            return Ok(());
        }
        let mut running = self.running.lock();
        running.is_released = (&self.channel).write_all(&[0]).is_ok();
        Ok(())
    }

    /// Waits for bubblewrap's first report, which names the sandbox's first process.
    fn connect(&self, reports: &mut impl BufRead) -> io::Result<()> {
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
        if self.has_own_network {
            let proxy = Arc::clone(&self.proxy);
            running.crossings = Some(Crossings::open(namespaces, proxy, self.ports)?);
        }
        Ok(())
    }
}
