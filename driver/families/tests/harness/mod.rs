//! Helpers for the tests of the families, and of the commands that discover.

pub mod captures;
pub mod discover;
pub mod served;
