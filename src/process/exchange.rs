//! Feeds and drains a child's pipes on one thread, until it exits or a limit is reached.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::group::Group;
use crate::{Cancellation, Error, Invocation, Output, Overflow};

const STANDARD_ERROR_LIMIT: usize = 1 << 20;
/// How soon a cancellation, or an exit that leaves the pipes open, is noticed.
const TICK: Duration = Duration::from_millis(50);

pub(crate) fn exchange(
    invocation: &Invocation,
    program: String,
    mut group: Group,
    cancellation: &Cancellation,
) -> Result<Output, Error> {
    let started = Instant::now();
    let limit = invocation.output_limit;
    let mut input = invocation.input.as_slice();
    let mut stdin = group.child.stdin.take().map(nonblocking);
    let mut stdout = Drain::new(group.child.stdout.take(), limit);
    let mut stderr = Drain::new(group.child.stderr.take(), limit.min(STANDARD_ERROR_LIMIT));
    let mut pause = Duration::from_micros(50);
    loop {
        // Asked before reading, so that everything printed before the exit is collected.
        let status = match group.child.try_wait() {
            Ok(status) => status,
            Err(cause) => return Err(Error::Io { program, cause }),
        };
        if let Some(pipe) = &mut stdin {
            match pipe.write(input) {
                Ok(count) => input = &input[count..],
                Err(cause) if is_transient(&cause) => {}
                // The child need not read its input.
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => input = &[],
                Err(cause) => return Err(Error::Io { program, cause }),
            }
        }
        if input.is_empty() {
            stdin = None;
        }
        let length = stdout.bytes.len();
        if let Err(cause) = stdout.read().and_then(|()| stderr.read()) {
            return Err(Error::Io { program, cause });
        }
        if let Some(on_output) = &invocation.on_output
            && stdout.bytes.len() != length
        {
            on_output(&stdout.bytes);
        }
        if stdout.overflowed && invocation.overflow == Overflow::Refuse {
            return Err(Error::OutputTooLarge { program, limit });
        }
        if let Some(status) = status {
            return Ok(Output {
                status,
                stdout: stdout.into_bytes(),
                stderr: stderr.into_bytes(),
            });
        }
        if cancellation.is_cancelled() {
            return Err(Error::Cancelled { program });
        }
        if started.elapsed() >= invocation.timeout {
            return Err(Error::TimedOut {
                program,
                timeout: invocation.timeout,
                stdout: stdout.into_bytes(),
                stderr: stderr.into_bytes(),
            });
        }
        let mut pipes: Vec<_> = [
            (&stdin, PollFlags::POLLOUT),
            (&stdout.pipe, PollFlags::POLLIN),
            (&stderr.pipe, PollFlags::POLLIN),
        ]
        .into_iter()
        .filter_map(|(pipe, flags)| Some(PollFd::new(pipe.as_ref()?.as_fd(), flags)))
        .collect();
        if pipes.is_empty() {
            // Pipes close a moment before the exit can be collected.
            std::thread::sleep(pause);
            pause = (pause + pause / 8).min(TICK);
        } else {
            let _ = poll(&mut pipes, PollTimeout::from(TICK.as_millis() as u16));
        }
    }
}

fn nonblocking(pipe: impl Into<OwnedFd>) -> File {
    let pipe = File::from(pipe.into());
    let _ = fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
    pipe
}

fn is_transient(cause: &io::Error) -> bool {
    matches!(
        cause.kind(),
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
    )
}

/// Collects the last `limit` bytes of a pipe.
struct Drain {
    pipe: Option<File>,
    bytes: Vec<u8>,
    limit: usize,
    overflowed: bool,
}

impl Drain {
    fn new(pipe: Option<impl Into<OwnedFd>>, limit: usize) -> Self {
        Self {
            pipe: pipe.map(nonblocking),
            bytes: Vec::new(),
            limit,
            overflowed: false,
        }
    }

    /// A failure is not the end of the output: a caller could take what it got for all there is.
    fn read(&mut self) -> io::Result<()> {
        // More than a pipe can hold, yet bounded, so that a flood cannot starve the deadline.
        const TURN: u64 = 2 << 20;
        let Some(pipe) = &mut self.pipe else {
            return Ok(());
        };
        match pipe.take(TURN).read_to_end(&mut self.bytes) {
            Ok(count) if count as u64 == TURN => {}
            Ok(_) => self.pipe = None,
            Err(cause) if is_transient(&cause) => {}
            Err(cause) => return Err(cause),
        }
        self.overflowed |= self.bytes.len() > self.limit;
        if self.bytes.len() > self.limit.saturating_mul(2) {
            self.cut();
        }
        Ok(())
    }

    fn cut(&mut self) {
        self.bytes
            .drain(..self.bytes.len().saturating_sub(self.limit));
    }

    fn into_bytes(mut self) -> Vec<u8> {
        self.cut();
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_that_cannot_be_read_is_not_empty_output() {
        let unreadable = File::open("/").unwrap();
        assert!(Drain::new(Some(unreadable), 100).read().is_err());
    }
}
