//! Gives devices to their holders and takes them back, for both of the kubelet's APIs.
//!
//! The ledger says who holds each device. Everything else on the host derives from it: the
//! [`partitions`] and settings of the hardware, and the [`cdi`] spec that tells the container
//! [`runtime`] what to give a container. [`Engine`] has the operations that keep the three in step:
//!
//! ```text
//! reserve:    read the claim ─► reserve in the ledger ─► set up partitions ─► tell the scheduler
//! prepare:    read the claim ─► reserve in the ledger ─► set up partitions ─► build the spec
//!                            ─► commit the record ─► write the spec
//! unprepare:  check that no container has it ─► undo partitions ─► remove the spec and the record
//! repair:     for each record: compare it with its claim ─► build the spec ─► rewrite or remove it
//! ```
//!
//! A container with a share also gets its [`limits`] when the runtime creates it. When a device
//! fails, [`failed_holders`] tells its pods, and [`reset`] mends it once it is free.
//!
//! A claim is reserved before its spec is built only if its hardware needs setting up, or its
//! channel needs our daemon. Every operation can be repeated: it checks the host again, and repairs
//! what it finds.

pub mod cdi;
mod channels;
pub mod checkpoint;
mod claim;
mod clearing;
mod closing;
mod device_steps;
mod error;
pub mod eviction;
pub mod failed_holders;
mod hook_socket;
pub mod limits;
mod nics;
mod operations;
pub mod partitions;
pub mod passthrough;
mod program;
pub mod reset;
pub mod runtime;
pub mod step;
pub mod withdrawal;

pub use claim::{ClaimRef, read_class};
pub use device_steps::run_as_child;
pub use error::EngineError;
pub use operations::{Engine, EngineParts, IfHeld, PreparedDevice};
