//! A child and everything it starts, ended together.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{SIGKILL, killpg};
use nix::unistd::Pid;

pub(crate) struct Group {
    pub child: Child,
    /// Leads the group and kills it when its input closes, which happens however crew dies.
    tether: Option<Child>,
}

impl Group {
    pub fn spawn(mut command: Command, tethered: bool) -> io::Result<Self> {
        let mut tether = tethered.then(spawn_tether).transpose()?;
        let spawned = command
            .process_group(tether.as_ref().map_or(0, |tether| tether.id() as i32))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        if let (Err(_), Some(tether)) = (&spawned, &mut tether) {
            let _ = tether.wait();
        }
        spawned.map(|child| Self { child, tether })
    }
}

fn spawn_tether() -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", "read -r _; kill -s KILL 0"])
        .env_clear()
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

impl Drop for Group {
    fn drop(&mut self) {
        let leader = self.tether.as_ref().unwrap_or(&self.child).id();
        let _ = killpg(Pid::from_raw(leader as i32), SIGKILL);
        // It may have moved to a group of its own.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if let Some(tether) = &mut self.tether {
            let _ = tether.wait();
        }
    }
}
