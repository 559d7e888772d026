//! `classes`, `new-class`, `promote` and `rollback` against a fake API server.

#![cfg(test)]

mod list;
mod new;
mod promote;
mod stage;
mod world;
