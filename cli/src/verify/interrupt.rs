//! Turns Ctrl-C and its kin into a flag, so that the running container is removed before the exit.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

static HAS_COME: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_signal: libc::c_int) {
    HAS_COME.store(true, Ordering::Relaxed);
}

pub fn catch() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

pub fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}
