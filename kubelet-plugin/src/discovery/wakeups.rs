//! Kernel events that start a discovery ahead of its round.
//!
//! They are only hints: discovery reads the facts for itself. A false event costs one discovery,
//! and a missed one costs the wait for the next round, so a failure here is only logged.

use std::future::pending;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use anyhow::Result;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::net::unix::pipe;
use tokio::sync::watch;

/// A uevent may concern an accelerator if it has one of these fields.
const SUBSYSTEMS: [&[u8]; 4] =
    [b"SUBSYSTEM=accel", b"SUBSYSTEM=drm", b"SUBSYSTEM=pci", b"SUBSYSTEM=vfio"];
/// The netlink multicast group of the kernel's uevents, as opposed to udev's.
const KERNEL_GROUP: u32 = 1;
const MAX_MESSAGE_BYTES: usize = 8192;

/// Returns the task that changes a channel at each uevent that may concern an accelerator. If
/// uevents cannot be received, the task goes on and does nothing.
pub fn uevents(sender: watch::Sender<()>) -> impl Future<Output = Result<()>> {
    // The socket is opened now, so that no event after the first discovery is missed.
    let socket = open_uevent_socket()
        .inspect_err(|error| tracing::warn!(%error, "cannot listen for uevents"));
    async move {
        if let Ok(socket) = socket {
            while socket.next(concerns_accelerator).await.is_ok() {
                sender.send_replace(());
            }
        }
        pending().await
    }
}

fn open_uevent_socket() -> io::Result<Messages> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let (family, protocol) = (AddressFamily::NETLINK, Some(KOBJECT_UEVENT));
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, flags, protocol)?;
    rustix::net::bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))?;
    Messages::new(socket)
}

fn concerns_accelerator(uevent: &[u8]) -> bool {
    uevent.split(|byte| *byte == 0).any(|field| SUBSYSTEMS.contains(&field))
}

/// Watches the sysfs files through which a family's driver announces a change. Sysfs notifies
/// inotify of a file whenever it would wake a `poll` on that file.
#[derive(Default)]
pub struct EventFiles {
    /// `None` until there is a file to watch.
    inotify: Option<Messages>,
}

impl EventFiles {
    /// Adds these files. A watch ends when its file is removed, so call this after each discovery.
    pub fn watch(&mut self, paths: &[PathBuf]) {
        if self.inotify.is_none() && !paths.is_empty() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
                .map_err(io::Error::from)
                .and_then(Messages::new)
                .inspect_err(|error| tracing::debug!(%error, "cannot use inotify"))
                .ok();
        }
        let Some(Messages(inotify)) = &self.inotify else { return };
        for path in paths {
            let _ = inotify::add_watch(inotify, path, WatchFlags::MODIFY);
        }
    }

    /// Waits until a watched file changes. It is safe to cancel.
    pub async fn changed(&mut self) {
        if let Some(inotify) = &self.inotify
            && inotify.next(|_| true).await.is_ok()
        {
            return;
        }
        // After a failure, the next call of `watch` starts afresh.
        self.inotify = None;
        pending().await
    }
}

/// A non-blocking descriptor from which each read gives one message of the kernel.
///
/// Tokio's pipe reader needs only a descriptor that can be polled, and unlike `AsyncFd` it takes
/// one without unsafe code.
struct Messages(pipe::Receiver);

impl Messages {
    fn new(source: OwnedFd) -> io::Result<Self> {
        pipe::Receiver::from_owned_fd_unchecked(source).map(Self)
    }

    /// Waits for a message that `is_relevant` accepts. If the kernel has dropped messages, that
    /// counts as one, because any of them might have been relevant. A failure is logged.
    async fn next(&self, is_relevant: fn(&[u8]) -> bool) -> io::Result<()> {
        loop {
            match self.0.readable().await.and_then(|()| self.try_read(is_relevant)) {
                Ok(true) => return Ok(()),
                // The other tasks must get their turn during a storm of irrelevant messages.
                Ok(false) => tokio::task::yield_now().await,
                Err(error) => {
                    tracing::warn!(%error, "cannot hear the kernel any more");
                    return Err(error);
                }
            }
        }
    }

    /// Reads one message if there is any, and returns whether it may be relevant.
    fn try_read(&self, is_relevant: fn(&[u8]) -> bool) -> io::Result<bool> {
        let mut buffer = [0; MAX_MESSAGE_BYTES];
        match self.0.try_read(&mut buffer) {
            Ok(length) => Ok(buffer.get(..length).is_none_or(is_relevant)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOBUFS | Errno::INTR) => Ok(true),
                _ => Err(error),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[test]
    fn only_a_whole_field_names_a_subsystem() {
        for (uevent, expected) in [
            ("add@/devices/a\0SUBSYSTEM=drm\0SEQNUM=1\0", true),
            ("add@/devices/a\0SUBSYSTEM=net\0", false),
            ("add@/devices/a\0SUBSYSTEM=pci_bus\0", false),
        ] {
            assert_eq!(concerns_accelerator(uevent.as_bytes()), expected, "{uevent:?}");
        }
    }

    #[tokio::test]
    async fn each_change_of_a_watched_file_is_a_wakeup() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut files = EventFiles::default();
        files.watch(&[file.path().into()]);
        for _ in 0..2 {
            assert!(timeout(Duration::from_millis(20), files.changed()).await.is_err());
            std::fs::write(file.path(), "1").unwrap();
            timeout(Duration::from_secs(30), files.changed()).await.unwrap();
        }
    }
}
