//! Queries to kernel drivers. A node is open only for the length of one.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use polydra_model::Host;

pub struct Node(File);

impl Node {
    pub fn open_to_read(host: &Host, name: &str) -> io::Result<Self> {
        File::open(host.path(host.resolve(format!("/dev/{name}"))?)).map(Self)
    }

    pub fn open_to_write(host: &Host, name: &str) -> io::Result<Self> {
        File::options().write(true).open(host.path(host.resolve(format!("/dev/{name}"))?)).map(Self)
    }

    /// # Safety
    ///
    /// `T` must be the request's argument, and each address in it must be that of memory that the
    /// kernel may write, of the size stated beside it.
    pub unsafe fn ask<T>(&self, request: u32, argument: &mut T) -> io::Result<()> {
        // SAFETY: the file is open, and the caller vouches for the argument.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, &raw mut *argument) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

/// A buffer's address as the kernel's structures carry it.
pub fn address_of<T: ?Sized>(buffer: &mut T) -> u64 {
    (&raw mut *buffer).expose_provenance() as u64
}
