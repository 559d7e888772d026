//! Values that a family shares between its threads, and with the registry.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A value that threads share. Never keep it locked across a call to the host, which may hang.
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

/// A family's section of the node config, which can change while the agent runs.
pub struct Section<T>(Box<dyn Fn() -> T + Send + Sync>);

impl<T> Section<T> {
    pub fn new(read: impl Fn() -> T + Send + Sync + 'static) -> Self {
        Self(Box::new(read))
    }

    /// The section as it is now.
    pub fn get(&self) -> T {
        (self.0)()
    }
}
