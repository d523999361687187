//! Changes a file that a person may be editing. The sandbox grants the file but not its directory,
//! so there is no renaming into place: it is written where it is, under a lock, after copies of the
//! old and the new contents are safe in the scratch directory.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use crew_bundle::{Error, Result};

const LOCK_WAIT: Duration = Duration::from_secs(20);
/// A pager may keep the file open all night, so other programs get only this long to finish.
const LEASE_WAIT: Duration = Duration::from_secs(1);
/// Editors save by renaming the file away or emptying it, so only after this long is it really gone.
const ABSENCE_WAIT: Duration = Duration::from_secs(60);

pub struct TodoFile {
    pub path: PathBuf,
    pub scratch: PathBuf,
}

impl TodoFile {
    /// A missing file is an empty list.
    pub fn read(&self) -> Result<Vec<u8>> {
        match self.lock(false)? {
            Some(file) => {
                self.settled(contents(&file).map_err(|cause| self.cannot("read", cause))?)
            }
            None => Ok(Vec::new()),
        }
    }

    /// Saves the contents that `change` returns, if any.
    pub fn edit<T>(&self, change: impl Fn(&[u8]) -> (T, Option<Vec<u8>>)) -> Result<T> {
        for _ in 0..10 {
            let Some(file) = self.lock(true)? else {
                return self.confirm_absence("is missing").map(|()| change(&[]).0);
            };
            // Even an answer that changed nothing is wrong if it came from an editor's backup.
            if self.is_still(&file)
                && let Some(answer) = self.edit_open(&file, &change)?
                && self.is_still(&file)
            {
                return Ok(answer);
            }
        }
        // This asks for no pause, because crew can repeat the call at once on the new file.
        Err(Error::new(format!(
            "{} was saved by another program while crew changed it; crew will try again",
            self.path.display()
        )))
    }

    /// `None` if another program saved first, in which case nothing is written.
    fn edit_open<T>(
        &self,
        file: &File,
        change: impl Fn(&[u8]) -> (T, Option<Vec<u8>>),
    ) -> Result<Option<T>> {
        let read = || contents(file).map_err(|cause| self.cannot("read", cause));
        let found = read()?;
        let old = self.settled(found.clone())?;
        if old.is_empty() {
            self.confirm_absence("is empty")?;
        }
        let (answer, new) = change(&old);
        let new = new.unwrap_or_else(|| old.clone());
        if new == found {
            return Ok(Some(answer));
        }
        self.keep("previous.txt", &old)?;
        self.keep("pending.txt", &new)?;
        // An editor may have saved while the copies went to disk, since no lease stops a rename.
        let unchanged = read()? == found && self.is_still(file);
        if unchanged && let Err(cause) = overwrite(file, &found, &new) {
            // What matters is the first failure; the copies cover a second one.
            let _ = overwrite(file, &new, &found);
            return Err(self.cannot("write", cause));
        }
        let _ = fs::remove_file(self.scratch.join("pending.txt"));
        Ok(unchanged.then_some(answer))
    }

    fn absence_file(&self) -> PathBuf {
        self.scratch.join("absent-since")
    }

    /// Fails until the file has been gone for a while, counted from the first such failure.
    pub fn confirm_absence(&self, what: &str) -> Result<()> {
        match fs::metadata(self.absence_file()).and_then(|marker| marker.modified()) {
            Ok(since) if since.elapsed().is_ok_and(|time| time > ABSENCE_WAIT) => return Ok(()),
            Ok(_) => {}
            Err(_) => self.keep("absent-since", &[])?,
        }
        Err(Error::new(format!(
            "{} {what}, perhaps because an editor is saving it; if it stays so for a minute, its tasks count as deleted",
            self.path.display()
        )))
    }

    fn lock(&self, write: bool) -> Result<Option<File>> {
        let started = Instant::now();
        loop {
            if fs::metadata(&self.path).is_ok_and(|found| !found.is_file()) {
                return Err(Error::new(format!(
                    "{} is not a file; set TODO_FILE to your todo.txt",
                    self.path.display()
                )));
            }
            let file = match OpenOptions::new().read(true).write(write).open(&self.path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
                opened => opened.map_err(|cause| self.cannot("open", cause))?,
            };
            let locked = if write {
                file.try_lock()
            } else {
                file.try_lock_shared()
            };
            match locked {
                Ok(()) if !write || lease(&file) || started.elapsed() > LEASE_WAIT => {
                    return Ok(Some(file));
                }
                Err(TryLockError::Error(cause)) => return Err(self.cannot("lock", cause)),
                _ if started.elapsed() > LOCK_WAIT => {
                    let path = self.path.display();
                    let busy = format!("{path} is locked by another program; crew will try again");
                    return Err(Error::new(busy).retry_after(1000));
                }
                _ => {}
            }
            // Closed while waiting, because an open file would deny the lock's holder its lease.
            drop(file);
            // crew's own calls hold it for a few milliseconds; anything else may hold it for long.
            let pause =
                (started.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(20));
            thread::sleep(pause.mul_f32(0.5 + fastrand::f32()));
        }
    }

    /// What the file says, or what it was meant to say if the last write was cut short.
    fn settled(&self, found: Vec<u8>) -> Result<Vec<u8>> {
        if found.starts_with(b"\xff\xfe") || found.starts_with(b"\xfe\xff") {
            return Err(Error::new(format!(
                "{} is UTF-16; save it as UTF-8",
                self.path.display()
            )));
        }
        if !found.is_empty() {
            let _ = fs::remove_file(self.absence_file());
        }
        let copy = |name| fs::read(self.scratch.join(name));
        if let Ok(new) = copy("pending.txt")
            && let Ok(old) = copy("previous.txt")
            && is_torn(&found, &old, &new)
        {
            return Ok(new);
        }
        Ok(found)
    }

    /// Replaces a file in the scratch directory, durably.
    pub fn keep(&self, name: &str, contents: &[u8]) -> Result<()> {
        let temporary = self.scratch.join("copy.tmp");
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        (options.open(&temporary))
            .and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_data()))
            .and_then(|()| fs::rename(&temporary, self.scratch.join(name)))
            .map_err(|cause| {
                Error::new(format!(
                    "cannot keep a recovery copy in {}: {cause}. The todo file is unchanged; check that directory's space and permissions",
                    self.scratch.display()
                ))
            })
    }

    /// Many editors save by renaming a new file into place, which leaves this one behind. A sandbox
    /// on Linux hides that, so crew also checks from outside after each call.
    fn is_still(&self, file: &File) -> bool {
        matches!((file.metadata(), fs::metadata(&self.path)), (Ok(open), Ok(named))
            if open.nlink() > 0 && (open.dev(), open.ino()) == (named.dev(), named.ino()))
    }

    fn cannot(&self, verb: &str, cause: io::Error) -> Error {
        Error::new(format!(
            "cannot {verb} {}: {cause}. Check its permissions and the disk's free space",
            self.path.display()
        ))
    }
}

fn contents(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn overwrite(file: &File, old: &[u8], new: &[u8]) -> io::Result<()> {
    let same = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    file.write_all_at(&new[same..], same as u64)?;
    if new.len() < old.len() {
        file.set_len(new.len() as u64)?;
    }
    file.sync_data()
}

/// True if `found` is the start of `new` followed by the rest of `old`, and not just `old`.
fn is_torn(found: &[u8], old: &[u8], new: &[u8]) -> bool {
    let written = found.iter().zip(new).take_while(|(a, b)| a == b).count();
    found != old
        && found.len() >= old.len()
        && found[written..] == *old.get(written..).unwrap_or_default()
}

/// Editors and `>>` ignore locks, but a lease makes their `open` wait until this file is closed.
/// False while another program has the file open; true where there are no leases to be had.
#[cfg(target_os = "linux")]
fn lease(file: &File) -> bool {
    use std::os::fd::AsRawFd;
    // SAFETY: ignoring a signal installs no handler, and the descriptor is open. SIGIO announces a
    // waiting program, and would end this process in the middle of its write.
    let result = unsafe {
        libc::signal(libc::SIGIO, libc::SIG_IGN);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK)
    };
    result == 0 || io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock
}

#[cfg(not(target_os = "linux"))]
fn lease(_: &File) -> bool {
    true
}
