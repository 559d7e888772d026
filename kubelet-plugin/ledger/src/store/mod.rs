//! The ledger's files, and the operations on them.

mod cache;
mod changes;
mod directory;
mod holders;
mod ledger;
mod lock;
mod recovery;
mod sweep;
#[cfg(test)]
mod tests;

pub use changes::Staged;
pub use directory::{read_records, records_dir};
pub use holders::Holders;
pub use ledger::{Ledger, Locked};
pub use lock::lock_file;
