//! The BPF program that is cgroup v2's device controller. The numbers are those of `linux/bpf.h`.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result};

const PROG_LOAD: libc::c_long = 5;
const PROG_ATTACH: libc::c_long = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
/// With this flag, the programs of the cgroups above still apply.
const ALLOW_MULTI: u32 = 2;

const LOAD_WORD: u8 = 0x61;
const MOVE: u8 = 0xb7;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const SKIP_IF_EQUAL: u8 = 0x15;
const AND: u8 = 0x57;
const EXIT: u8 = 0x95;

const CHARACTER_DEVICE: u32 = 2;
const MKNOD: u32 = 1;

#[repr(C)]
struct Instruction {
    code: u8,
    /// The destination in the low half, and the source in the high one.
    registers: u8,
    offset: i16,
    immediate: u32,
}

#[repr(C)]
struct Load {
    program_type: u32,
    length: u32,
    instructions: u64,
    license: u64,
}

#[repr(C)]
struct Attach {
    cgroup: RawFd,
    program: RawFd,
    attach_type: u32,
    flags: u32,
}

/// Register 1 points to three words: the access above the device's type, the major, the minor.
/// The program exits with 1 in register 0 to allow.
fn program(numbers: &[(u32, u32)]) -> Vec<Instruction> {
    let step =
        |code, registers, offset, immediate| Instruction { code, registers, offset, immediate };
    let load = |register: u8, offset| step(LOAD_WORD, 1 << 4 | register, offset, 0);
    let (answer, exit) = (|allow| step(MOVE, 0, 0, allow), || step(EXIT, 0, 0, 0));
    let (request, major, minor) = (2, 3, 4);
    let mut program = vec![
        load(request, 0),
        load(major, 4),
        load(minor, 8),
        answer(1),
        step(SKIP_UNLESS_EQUAL, request, 1, MKNOD << 16 | CHARACTER_DEVICE),
        exit(),
        step(AND, request, 0, 0xffff),
        step(SKIP_IF_EQUAL, request, 2, CHARACTER_DEVICE),
        answer(0),
        exit(),
    ];
    for (allowed_major, allowed_minor) in numbers {
        program.extend([
            step(SKIP_UNLESS_EQUAL, major, 2, *allowed_major),
            step(SKIP_UNLESS_EQUAL, minor, 1, *allowed_minor),
            exit(),
        ]);
    }
    program.extend([answer(0), exit()]);
    program
}

/// # Safety
///
/// `attributes` must be the start of the command's `bpf_attr`, with pointers that are live.
unsafe fn bpf<T>(command: libc::c_long, attributes: &T) -> io::Result<libc::c_long> {
    let pointer = std::ptr::from_ref(attributes);
    // SAFETY: the kernel reads only so many bytes, and takes the rest for zero.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, pointer, size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Lets the cgroup open only the character devices with these major and minor numbers. The program
/// lasts for as long as the cgroup does.
pub fn allow_only(cgroup: &File, numbers: &[(u32, u32)]) -> Result<()> {
    let instructions = program(numbers);
    let load = Load {
        program_type: PROG_TYPE_CGROUP_DEVICE,
        length: instructions.len().try_into()?,
        instructions: instructions.as_ptr() as u64,
        license: c"".as_ptr() as u64,
    };
    // SAFETY: both pointers outlive the call.
    let loaded =
        unsafe { bpf(PROG_LOAD, &load) }.context("cannot load the device cgroup's program")?;
    // SAFETY: the call has just returned this descriptor, which nothing else owns.
    let loaded = unsafe { OwnedFd::from_raw_fd(loaded.try_into()?) };
    let attach = Attach {
        cgroup: cgroup.as_raw_fd(),
        program: loaded.as_raw_fd(),
        attach_type: ATTACH_CGROUP_DEVICE,
        flags: ALLOW_MULTI,
    };
    // SAFETY: it holds no pointer.
    unsafe { bpf(PROG_ATTACH, &attach) }.context("cannot attach the device cgroup's program")?;
    Ok(())
}
