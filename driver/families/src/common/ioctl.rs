//! Requests to kernel drivers. A node is open only for as long as they take.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use polydra_model::Host;
use serde_json::json;

/// An address and a size.
type Buffer = (u64, usize);

thread_local! {
    /// The last buffers that [`address_of`] was given. A capture finds an ioctl's reply in them.
    static BUFFERS: Cell<[Option<Buffer>; 4]> = const { Cell::new([None; 4]) };
}

pub struct Node {
    file: File,
    host: Host,
    path: PathBuf,
}

impl Node {
    pub fn open_to_read(host: &Host, name: &str) -> io::Result<Self> {
        Self::open(host, name, File::options().read(true))
    }

    pub fn open_to_write(host: &Host, name: &str) -> io::Result<Self> {
        Self::open(host, name, File::options().write(true))
    }

    fn open(host: &Host, name: &str, options: &OpenOptions) -> io::Result<Self> {
        let path = host.resolve(format!("/dev/{name}"))?;
        let file = recorded(host, &path, None, Vec::new, || options.open(host.path(&path)))?;
        Ok(Self { file, host: host.clone(), path })
    }

    /// # Safety
    ///
    /// `T` must be the request's argument, and each address in it must be that of memory that the
    /// kernel may write, of the size stated beside it.
    pub unsafe fn ask<T>(&self, request: u32, argument: &mut T) -> io::Result<()> {
        let (argument, buffers) = (&raw mut *argument, BUFFERS.take());
        let memory = || reachable((argument.expose_provenance() as u64, size_of::<T>()), buffers);
        recorded(&self.host, &self.path, Some(request), memory, || {
            // SAFETY: the file is open, and the caller vouches for the argument.
            let result = unsafe { libc::ioctl(self.file.as_raw_fd(), request as _, argument) };
            if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
        })
    }
}

/// A buffer's address as the kernel's structures carry it.
pub fn address_of<T: ?Sized>(buffer: &mut T) -> u64 {
    let size = size_of_val(buffer);
    let address = (&raw mut *buffer).expose_provenance() as u64;
    let [first, second, third, _] = BUFFERS.get();
    // An empty buffer's address is a small number, which any field could hold.
    if size > 0 {
        BUFFERS.set([Some((address, size)), first, second, third]);
    }
    address
}

/// Makes a call, and tells a running capture of its start and its end. The start is recorded
/// separately so that the capture shows a call that never ends.
fn recorded<T>(
    host: &Host,
    node: &Path,
    request: Option<u32>,
    memory: impl FnOnce() -> Vec<Vec<u8>>,
    call: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let node = node.to_string_lossy();
    host.record_answer("ioctl", || json!({"node": node, "request": request, "begins": true}));
    let result = call();
    let errno = result.as_ref().err().and_then(io::Error::raw_os_error);
    host.record_answer(
        "ioctl",
        || json!({"node": node, "request": request, "errno": errno, "memory": memory()}),
    );
    result
}

/// The bytes of the argument, and then of each buffer that it points to, with the addresses zeroed.
/// They are read through the kernel, because Rust may not read a structure's padding.
fn reachable(argument: Buffer, mut buffers: [Option<Buffer>; 4]) -> Vec<Vec<u8>> {
    let Ok(memory) = File::open("/proc/self/mem") else { return Vec::new() };
    let (mut wanted, mut all) = (vec![argument], Vec::new());
    while let Some(&(address, size)) = wanted.get(all.len()) {
        let mut bytes = vec![0; size];
        if memory.read_exact_at(&mut bytes, address).is_err() {
            break;
        }
        for word in bytes.as_chunks_mut().0 {
            let is_named = |(address, _): &mut Buffer| *address == u64::from_ne_bytes(*word);
            if let Some(buffer) = buffers.iter_mut().find_map(|buffer| buffer.take_if(is_named)) {
                wanted.push(buffer);
                *word = [0; 8];
            }
        }
        all.push(bytes);
    }
    all
}
