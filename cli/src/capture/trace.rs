//! Watches the system calls of a child process, to learn which of the host's files it reads.
//!
//! The child's working directory is the host's root, and it names the host's files by relative
//! paths. That tells them from the files that the child reads for itself, such as the resolver's.

#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use libc::{c_int, c_long, pid_t};

const PATH_BYTES: usize = 4096;
const SYSCALL_STOP: c_int = libc::SIGTRAP | 0x80;

/// One use of one of the host's paths.
#[derive(Debug, Default)]
pub struct Access {
    pub path: PathBuf,
    /// Whether the call followed a symlink at the end of the path.
    pub follows: bool,
    /// Whether the call read the target of a symlink at the end of the path.
    pub reads_link: bool,
    /// Whether the child listed the directory.
    pub lists: bool,
    /// What the child read of the file.
    pub content: Option<Vec<u8>>,
    /// Whether the child read only parts of the file, as of a library, so that `content` is not the
    /// file's.
    pub seeks: bool,
    /// The error with which opening or reading failed.
    pub errno: Option<i32>,
    /// Whether a call had not returned when the child ended.
    pub hangs: bool,
}

/// What a child did, from its start until it began to exit.
pub struct Trace {
    pub accesses: Vec<Access>,
    pub has_succeeded: bool,
}

/// A system call that has begun on an [`Access`].
enum Call {
    Stat,
    Open,
    Read { buffer: u64 },
    Seek,
}

/// Starts a child that waits for [`watch`], which the same thread must call.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| ptrace(libc::PTRACE_TRACEME as _, 0, 0)) }.spawn()
}

/// Lets the child run until it begins to exit. It does not wait for the exit to finish, which a
/// hung thread can prevent.
pub fn watch(child: &Child, host_root: &Path) -> io::Result<Trace> {
    let process = child.id() as pid_t;
    wait()?;
    let options = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_EXITKILL;
    ptrace(libc::PTRACE_SETOPTIONS as _, process, options)?;
    let mut log = Log {
        memory: File::open(format!("/proc/{process}/mem"))?,
        sysfs: host_root.join("sys"),
        accesses: Vec::new(),
        open: HashMap::new(),
        running: HashMap::new(),
    };
    let mut threads = HashSet::from([process]);
    ptrace(libc::PTRACE_SYSCALL as _, process, 0)?;
    loop {
        let (thread, status) = wait()?;
        if !libc::WIFSTOPPED(status) {
            if thread == process {
                return Ok(Trace { accesses: log.finish(), has_succeeded: false });
            }
            continue;
        }
        let signal = match libc::WSTOPSIG(status) {
            SYSCALL_STOP => {
                match syscall_stop(thread)? {
                    Stop::Entry(libc::SYS_exit_group, [code, ..]) => {
                        return Ok(Trace { accesses: log.finish(), has_succeeded: code == 0 });
                    }
                    Stop::Entry(number, arguments) => log.begin(thread, number, arguments),
                    Stop::Exit(result) => log.end(thread, result)?,
                }
                0
            }
            // A new thread stops both itself and its parent, and neither is meant to see that
            // signal.
            libc::SIGSTOP if threads.insert(thread) => 0,
            libc::SIGTRAP => 0,
            signal => signal,
        };
        ptrace(libc::PTRACE_SYSCALL as _, thread, signal)?;
    }
}

struct Log {
    memory: File,
    sysfs: PathBuf,
    accesses: Vec<Access>,
    /// The index in `accesses` of each open file descriptor.
    open: HashMap<c_int, usize>,
    /// The call that each thread is in, after the index in `accesses` that it is about.
    running: HashMap<pid_t, (usize, Call)>,
}

impl Log {
    fn begin(&mut self, thread: pid_t, number: c_long, arguments: [u64; 4]) {
        let call = self.call_on_path(number, arguments);
        if let Some(call) = call.or_else(|| self.call_on_file(number, arguments)) {
            self.running.insert(thread, call);
        }
    }

    fn call_on_path(&mut self, number: c_long, arguments: [u64; 4]) -> Option<(usize, Call)> {
        let (number, [dir, name, third, fourth]) = with_a_directory(number, arguments);
        let lacks = |flags: u64, flag: c_int| flags & flag as u64 == 0;
        let (call, follows) = match number {
            libc::SYS_openat => (Call::Open, lacks(third, libc::O_NOFOLLOW)),
            libc::SYS_openat2 => (Call::Open, true),
            libc::SYS_statx => (Call::Stat, lacks(third, libc::AT_SYMLINK_NOFOLLOW)),
            libc::SYS_newfstatat | libc::SYS_faccessat2 => {
                (Call::Stat, lacks(fourth, libc::AT_SYMLINK_NOFOLLOW))
            }
            libc::SYS_faccessat => (Call::Stat, true),
            libc::SYS_readlinkat => (Call::Stat, false),
            _ => return None,
        };
        let path = self.host_path(dir as c_int, name)?;
        let reads_link = number == libc::SYS_readlinkat;
        self.accesses.push(Access { path, follows, reads_link, ..Access::default() });
        Some((self.accesses.len() - 1, call))
    }

    fn call_on_file(&mut self, number: c_long, arguments: [u64; 4]) -> Option<(usize, Call)> {
        let [file, buffer, ..] = arguments;
        let index = *self.open.get(&(file as c_int))?;
        let access = self.accesses.get_mut(index)?;
        match number {
            libc::SYS_read => return Some((index, Call::Read { buffer })),
            libc::SYS_lseek => return Some((index, Call::Seek)),
            libc::SYS_pread64 => access.seeks = true,
            libc::SYS_getdents64 => access.lists = true,
            libc::SYS_close => _ = self.open.remove(&(file as c_int)),
            _ => {}
        }
        None
    }

    /// Reads a path from the child's memory, and makes it absolute on the host. Returns `None` for
    /// a file that the child reads for itself.
    fn host_path(&self, dir: c_int, address: u64) -> Option<PathBuf> {
        let mut bytes = [0; PATH_BYTES];
        self.memory.read_at(&mut bytes, address).ok()?;
        let path =
            Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes()));
        if path.as_os_str().is_empty() {
            None
        } else if path.is_absolute() {
            // `canonicalize` makes a path absolute. Discovery uses it only in sysfs, whose links
            // stay within it.
            Some(Path::new("/sys").join(path.strip_prefix(&self.sysfs).ok()?))
        } else if dir == libc::AT_FDCWD {
            Some(Path::new("/").join(path))
        } else {
            Some(self.accesses.get(*self.open.get(&dir)?)?.path.join(path))
        }
    }

    fn end(&mut self, thread: pid_t, result: i64) -> io::Result<()> {
        let Some((index, call)) = self.running.remove(&thread) else { return Ok(()) };
        let Some(access) = self.accesses.get_mut(index) else { return Ok(()) };
        match (call, usize::try_from(result)) {
            (Call::Open, Ok(file)) => _ = self.open.insert(file as c_int, index),
            (Call::Read { buffer }, Ok(length)) => {
                let mut bytes = vec![0; length];
                self.memory.read_exact_at(&mut bytes, buffer)?;
                access.content.get_or_insert_default().extend(bytes);
            }
            (Call::Seek, Ok(to)) => {
                access.seeks |= to != access.content.as_ref().map_or(0, Vec::len)
            }
            (Call::Open | Call::Read { .. }, Err(_)) => {
                // With an error from 512 up, the kernel says that it will restart the call.
                access.errno = Some(-result as i32).filter(|errno| *errno < 512);
            }
            (Call::Stat, _) | (Call::Seek, Err(_)) => {}
        }
        Ok(())
    }

    fn finish(mut self) -> Vec<Access> {
        for (index, _) in self.running.into_values() {
            if let Some(access) = self.accesses.get_mut(index) {
                access.hangs = true;
            }
        }
        self.accesses
    }
}

/// Translates x86-64's older system calls, such as `open`, to the newer ones that take a directory.
#[cfg(target_arch = "x86_64")]
fn with_a_directory(number: c_long, arguments: [u64; 4]) -> (c_long, [u64; 4]) {
    let ([name, flags, ..], here) = (arguments, libc::AT_FDCWD as u64);
    match number {
        libc::SYS_open => (libc::SYS_openat, [here, name, flags, 0]),
        libc::SYS_stat | libc::SYS_access => (libc::SYS_faccessat, [here, name, 0, 0]),
        libc::SYS_lstat => (libc::SYS_statx, [here, name, libc::AT_SYMLINK_NOFOLLOW as u64, 0]),
        libc::SYS_readlink => (libc::SYS_readlinkat, [here, name, 0, 0]),
        _ => (number, arguments),
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn with_a_directory(number: c_long, arguments: [u64; 4]) -> (c_long, [u64; 4]) {
    (number, arguments)
}

enum Stop {
    Entry(c_long, [u64; 4]),
    Exit(i64),
}

fn syscall_stop(thread: pid_t) -> io::Result<Stop> {
    const GET_SYSCALL_INFO: c_long = 0x420e;
    const ENTRY: u8 = 1;
    // This has room for the first fields of `struct ptrace_syscall_info`.
    let mut info = [0u64; 8];
    let (size, address) = (size_of_val(&info), info.as_mut_ptr());
    // SAFETY: the kernel writes at most `size` bytes.
    check(unsafe {
        libc::syscall(libc::SYS_ptrace, GET_SYSCALL_INFO, c_long::from(thread), size, address)
    })?;
    let [header, _, _, value, arguments @ ..] = info;
    let [operation, ..] = header.to_ne_bytes();
    Ok(if operation == ENTRY { Stop::Entry(value as _, arguments) } else { Stop::Exit(value as _) })
}

/// Makes a request whose data is a number and not a pointer.
fn ptrace(request: c_long, thread: pid_t, data: c_int) -> io::Result<()> {
    let (thread, data) = (c_long::from(thread), c_long::from(data));
    // SAFETY: these requests touch no memory.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request, thread, 0usize, data) })
}

fn wait() -> io::Result<(pid_t, c_int)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let thread = unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL) };
    check(thread.into()).map(|()| (thread, status))
}

fn check(result: c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
