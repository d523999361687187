//! A handle on a running sandbox's namespaces.
//!
//! A socket belongs for good to the network namespace it was made in, whoever holds it. So a short-lived child makes
//! sockets inside and hands them out, and the proxy serves them directly: no process stays behind as a bridge, and
//! no byte is relayed twice.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::socket::{self, Backlog, ControlMessageOwned, MsgFlags, SockaddrStorage, sockopt};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

const NS_GET_USERNS: libc::Ioctl = 0xb701;

pub(crate) struct Namespaces {
    /// The user namespace that owns the others. The sandbox's processes may be in one nested below it.
    pub owner: OwnedFd,
    pub mounts: File,
    network: File,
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
/// Only the calling thread lives on in the child, so `work` must take no lock that another may hold.
pub(crate) unsafe fn in_child(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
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
        // SAFETY: the call takes two integers.
        let first_process = owned(unsafe { libc::syscall(libc::SYS_pidfd_open, process, 0) })?;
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
            first_process,
        })
    }

    /// The kernel ends every process of a namespace with its first one.
    pub fn kill(&self) {
        // SAFETY: the descriptor is open, and the signal information may be null.
        unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                self.first_process.as_raw_fd(),
                libc::SIGKILL,
                0usize,
                0,
            )
        };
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
        let family = if address.is_ipv4() {
            libc::AF_INET
        } else {
            libc::AF_INET6
        };
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: the child makes only system calls.
        unsafe { in_child(|| Ok(self.send_socket(family, theirs.as_raw_fd())?)) }?;
        let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_DONTWAIT;
        match socket::recvmsg::<()>(ours.as_raw_fd(), &mut buffers, Some(&mut space), flags)?
            .cmsgs()?
            .next()
        {
            Some(ControlMessageOwned::ScmRights(received)) if received.len() == 1 => {
                owned(received[0].into())
            }
            _ => Err(io::Error::other("no socket came back from the sandbox")),
        }
    }

    /// Runs between `fork` and `_exit`, where nix's `sendmsg` would allocate.
    fn send_socket(&self, family: i32, channel: RawFd) -> nix::Result<()> {
        const DESCRIPTOR_SIZE: u32 = size_of::<RawFd>() as u32;
        let (mut byte, mut control) = (0u8, [0usize; 8]);
        let mut buffer = libc::iovec {
            iov_base: (&raw mut byte).cast(),
            iov_len: 1,
        };
        // SAFETY: every pointer is to a local that outlives the calls, and `control` is aligned for a control message
        // and larger than one that carries a single descriptor.
        unsafe {
            Errno::result(libc::setns(self.owner.as_raw_fd(), libc::CLONE_NEWUSER))?;
            Errno::result(libc::setns(self.network.as_raw_fd(), libc::CLONE_NEWNET))?;
            let made = Errno::result(libc::socket(family, libc::SOCK_STREAM, 0))?;
            let mut message: libc::msghdr = std::mem::zeroed();
            message.msg_iov = &raw mut buffer;
            message.msg_iovlen = 1;
            message.msg_control = control.as_mut_ptr().cast();
            message.msg_controllen = libc::CMSG_SPACE(DESCRIPTOR_SIZE) as _;
            let header = libc::CMSG_FIRSTHDR(&raw const message);
            (*header).cmsg_level = libc::SOL_SOCKET;
            (*header).cmsg_type = libc::SCM_RIGHTS;
            (*header).cmsg_len = libc::CMSG_LEN(DESCRIPTOR_SIZE) as _;
            libc::CMSG_DATA(header)
                .cast::<RawFd>()
                .write_unaligned(made);
            Errno::result(libc::sendmsg(channel, &raw const message, 0)).map(drop)
        }
    }
}
