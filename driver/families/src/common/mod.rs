//! What several families need and none owns.

pub mod admission;
pub mod bus;

pub mod glob;
pub mod history;
pub mod ioctl;
pub mod labels;
pub mod listing;
pub mod model_name;
pub mod names;
pub mod sensors;
pub mod sharing;
pub mod soname;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A value that threads share. It is never locked across a call to the host.
#[derive(Default)]
pub struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub fn comma_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}
