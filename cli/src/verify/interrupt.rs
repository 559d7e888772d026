//! Turns SIGINT, SIGTERM and SIGHUP into a flag, so that the running container is removed before
//! the program exits.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(_signal: libc::c_int) {
    IS_INTERRUPTED.store(true, Ordering::Relaxed);
}

pub fn catch() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, on_signal as *const () as libc::sighandler_t) };
    }
}

pub fn has_come() -> bool {
    IS_INTERRUPTED.load(Ordering::Relaxed)
}
