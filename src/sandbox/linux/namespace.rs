//! A handle on a running sandbox's namespaces.
//!
//! A socket belongs for good to the network namespace it was made in, whoever holds it. So a short-lived child makes
//! sockets inside and hands them out, and the proxy serves them directly: no process stays behind as a bridge, and
//! no byte is relayed twice.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{self, Backlog, SockaddrStorage, sockopt};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketType, recvmsg, sendmsg,
};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::LiveNetwork;

const ONE_DESCRIPTOR: usize = rustix::cmsg_space!(ScmRights(1));
const NS_GET_USERNS: libc::Ioctl = 0xb701;

pub(crate) struct Namespaces {
    /// The user namespace that owns the others. The sandbox's processes may be in one nested below it.
    pub owner: OwnedFd,
    pub mounts: File,
    network: File,
    pub live_network: LiveNetwork,
    first_process: OwnedFd,
}

/// Takes ownership of the descriptor that a system call has just returned.
pub(crate) fn owned(result: libc::c_long) -> io::Result<OwnedFd> {
    let descriptor = Errno::result(result)? as RawFd;
    // SAFETY: callers pass only the result of a call that opens a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Does `work` in a child, because a process with threads cannot change namespaces.
///
/// # Safety
///
/// Only the calling thread lives on in the child, so `work` must not allocate, or take any other lock.
unsafe fn in_child(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // SAFETY: the caller vouches for `work`, and the child does nothing else.
    let child = match unsafe { fork() }? {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            let code = |error: io::Error| error.raw_os_error().unwrap_or(libc::EINVAL);
            let status = work().map_or_else(code, |()| 0);
            // SAFETY: ends the child without running the parent's destructors.
            unsafe { libc::_exit(status) }
        }
    };
    loop {
        return match waitpid(child, None) {
            Err(Errno::EINTR) => continue,
            Ok(WaitStatus::Exited(_, 0)) => Ok(()),
            Ok(WaitStatus::Exited(_, code)) => Err(io::Error::from_raw_os_error(code)),
            Ok(_) => Err(io::Error::other("crew's helper process was killed")),
            Err(errno) => Err(errno.into()),
        };
    }
}

impl Namespaces {
    /// `network_inode` is what bubblewrap reported; it proves that `process` is still the sandbox.
    pub fn of(process: i32, network_inode: Option<u64>) -> io::Result<Self> {
        let id = Pid::from_raw(process).ok_or(io::ErrorKind::InvalidData)?;
        let first_process = pidfd_open(id, PidfdFlags::empty())?;
        let mounts = File::open(format!("/proc/{process}/ns/mnt"))?;
        let network = File::open(format!("/proc/{process}/ns/net"))?;
        let found = network.metadata()?.ino();
        if network_inode.is_some_and(|expected| expected != found) {
            return Err(io::Error::other("the sandbox has already ended"));
        }
        // SAFETY: this request takes no argument.
        let owner = owned(unsafe { libc::ioctl(network.as_raw_fd(), NS_GET_USERNS) }.into())?;
        Ok(Self {
            owner,
            mounts,
            network,
            live_network: LiveNetwork {
                process,
                inode: found,
            },
            first_process,
        })
    }

    /// The kernel ends every process of a namespace with its first one.
    pub fn kill(&self) {
        let _ = pidfd_send_signal(&self.first_process, Signal::KILL);
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let listener = self.socket(address)?;
        // bubblewrap may not have brought loopback up yet.
        socket::setsockopt(&listener, sockopt::IpFreebind, &true)?;
        socket::setsockopt(&listener, sockopt::ReuseAddr, &true)?;
        socket::bind(listener.as_raw_fd(), &SockaddrStorage::from(address))?;
        socket::listen(&listener, Backlog::MAXCONN)?;
        Ok(listener.into())
    }

    pub fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let stream = self.socket(address)?;
        socket::connect(stream.as_raw_fd(), &SockaddrStorage::from(address))?;
        Ok(stream.into())
    }

    fn socket(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let family = match address {
            SocketAddr::V4(_) => AddressFamily::INET,
            SocketAddr::V6(_) => AddressFamily::INET6,
        };
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: the child makes only system calls, with buffers on its stack.
        unsafe { in_child(|| self.send_socket(family, &theirs)) }?;
        let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        recvmsg(&ours, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
        let received = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        received.ok_or_else(|| io::Error::other("no socket came back from the sandbox"))
    }

    /// Only for a process with one thread. It does not allocate.
    pub fn enter_network(&self) -> io::Result<()> {
        setns(&self.owner, CloneFlags::CLONE_NEWUSER)?;
        Ok(setns(&self.network, CloneFlags::CLONE_NEWNET)?)
    }

    /// Runs between `fork` and `_exit`, where nix's `sendmsg` would allocate.
    fn send_socket(&self, family: AddressFamily, channel: &UnixStream) -> io::Result<()> {
        self.enter_network()?;
        let made = rustix::net::socket(family, SocketType::STREAM, None)?;
        let descriptors = [made.as_fd()];
        let mut space = [MaybeUninit::uninit(); ONE_DESCRIPTOR];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(
            channel,
            &[IoSlice::new(&[0])],
            &mut control,
            SendFlags::empty(),
        )?;
        Ok(())
    }
}
