//! Each run's own ports, so that dev servers do not collide.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

/// Below the ranges that Linux and macOS hand out to outgoing connections.
const LOWEST: u16 = 20_000;
const BLOCKS: u16 = 1_200;

/// [`PortBlock::SIZE`] ports in a row, stored as the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PortBlock {
    pub first: u16,
}

impl PortBlock {
    pub const SIZE: u16 = 10;

    /// A block that no other run holds and nothing listens on. The search starts anywhere, so that two crews on one
    /// computer rarely choose alike.
    pub fn pick(held: &[PortBlock]) -> Option<Self> {
        let start = (RandomState::new().hash_one(()) % u64::from(BLOCKS)) as u16;
        let mut blocks = (0..BLOCKS).map(|step| Self {
            first: LOWEST + (start + step) % BLOCKS * Self::SIZE,
        });
        blocks.find(|block| !held.contains(block) && block.is_free())
    }

    pub fn is_free(self) -> bool {
        (self.ports()).all(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
    }

    pub fn ports(self) -> RangeInclusive<u16> {
        self.first..=self.first.saturating_add(Self::SIZE - 1)
    }
}

/// The network of a running sandbox on Linux, with its ports and its proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveNetwork {
    /// The sandbox's first process.
    pub(crate) process: i32,
    /// Of its network namespace. It proves that the process is still the sandbox.
    pub(crate) inode: u64,
}

impl LiveNetwork {
    pub fn is_live(self) -> bool {
        let namespace = std::fs::metadata(format!("/proc/{}/ns/net", self.process));
        namespace.is_ok_and(|it| it.ino() == self.inode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn held_and_busy_blocks_are_passed_over() {
        let free = PortBlock::pick(&[]).unwrap();
        let others: Vec<_> = (0..BLOCKS)
            .map(|index| PortBlock {
                first: LOWEST + index * PortBlock::SIZE,
            })
            .filter(|block| *block != free)
            .collect();
        assert_ne!(PortBlock::pick(&[free]), Some(free));
        // Another test's child holds the socket of `pick` until its exec.
        let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, free.first + 3));
        let _busy = (0..1_000_000).find_map(|_| bind().ok()).unwrap();
        assert_eq!(PortBlock::pick(&others), None);
    }
}
