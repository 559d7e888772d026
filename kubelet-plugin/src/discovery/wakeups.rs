//! The kernel's own announcements, which start a discovery ahead of its time. They are never
//! believed, so a false or missed one costs nothing but a wait.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::{io, thread};

use polydra_model::{Event, Notify};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::sync::watch;

const SUBSYSTEMS: [&[u8]; 4] =
    [b"SUBSYSTEM=accel", b"SUBSYSTEM=drm", b"SUBSYSTEM=pci", b"SUBSYSTEM=vfio"];
const FROM_THE_KERNEL: u32 = 1;

/// Changes at each uevent of an accelerator. The sender stays open even if none can be heard.
pub fn uevents() -> watch::Sender<()> {
    let sender = watch::Sender::new(());
    let listen = |sender: watch::Sender<()>| {
        let socket = rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            Some(KOBJECT_UEVENT),
        )?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, FROM_THE_KERNEL))?;
        keep_reading(socket, move |event| {
            if event.is_none_or(|event| {
                event.split(|byte| *byte == 0).any(|field| SUBSYSTEMS.contains(&field))
            }) {
                sender.send_replace(());
            }
        })
    };
    if let Err(error) = listen(sender.clone()) {
        tracing::warn!(%error, "cannot listen for uevents");
    }
    sender
}

/// Sysfs tells inotify of a file whenever it would wake a `poll` on it.
#[derive(Default)]
pub struct EventFiles(Option<OwnedFd>);

impl EventFiles {
    /// A watch ends with its file, so this is repeated after every discovery.
    pub fn watch(&mut self, paths: &[PathBuf], notify: &Notify) {
        let open = |notify: Notify| {
            let watcher = inotify::init(CreateFlags::CLOEXEC)?;
            keep_reading(watcher.try_clone()?, move |_| notify(Event::LookAgain)).map(|()| watcher)
        };
        if self.0.is_none() && !paths.is_empty() {
            self.0 = open(notify.clone())
                .inspect_err(|error| tracing::debug!(%error, "cannot use inotify"))
                .ok();
        }
        for (watcher, path) in self.0.iter().cycle().zip(paths) {
            let _ = inotify::add_watch(watcher, path, WatchFlags::MODIFY);
        }
    }
}

/// On a thread of its own. `None` stands for messages that were lost.
fn keep_reading(
    source: OwnedFd,
    on_message: impl Fn(Option<&[u8]>) + Send + 'static,
) -> io::Result<()> {
    let read = move || {
        let mut bytes = [0; 8192];
        loop {
            match rustix::io::read(&source, &mut bytes) {
                Ok(length) => on_message(bytes.get(..length)),
                Err(Errno::NOBUFS | Errno::INTR) => on_message(None),
                Err(error) => return tracing::warn!(%error, "cannot hear the kernel any more"),
            }
        }
    };
    thread::Builder::new().spawn(read).map(drop)
}
