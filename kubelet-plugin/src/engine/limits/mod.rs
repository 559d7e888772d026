//! Holds each container to its shares of devices' memory.
//!
//! A limit belongs to a container's cgroup, so it is set each time a container is created, when the
//! hook asks. The containers that hold one share at the same time divide it equally. Otherwise a
//! tenant could multiply its share by starting more containers.
//!
//! ```text
//! hook ─► limiter: lock the device's account ─► add the container ─► lower the others' limits
//!                  ─► set its own limit ─► read all of them back ─► verdict
//! timer, release ─► limiter: drop the containers that have ended ─► set the limits of the rest
//! telemetry ─► meter: ask the driver what each of the account's containers uses
//! ```

mod account;
mod device;
mod limiter;
mod meter;
mod paths;

pub use limiter::Limiter;
pub use meter::Meter;
pub use paths::Paths;
