//! [`Engine`] and its operations, one to a file.

mod budget;
mod channels;
mod engine;
mod grant;
mod guard;
mod nics;
mod prepare;
mod readiness;
mod reallocation;
mod repair;
mod reserve;
mod unprepare;

pub use engine::{Engine, EngineParts};
pub use prepare::PreparedDevice;
pub use reserve::IfHeld;
