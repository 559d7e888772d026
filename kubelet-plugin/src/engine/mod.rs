//! Gives devices to their holders and takes them back.

pub mod cdi;
pub mod checkpoint;
pub mod claim;
pub mod hardware;
pub mod prepare;
pub mod runtime;
pub mod selinux;
