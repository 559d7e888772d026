//! Holds the rules of `CONTRIBUTING.md` that neither the compiler nor clippy can.

// Every function here is test code, where a panic is the way to fail.
#![allow(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod imports;
mod layers;
mod sources;
mod text;
