//! A helper for the `watch` channels that carry the shared values.

use tokio::sync::watch;

/// Stores `value`, and wakes the receivers only if it differs from the previous value.
pub fn send_if_different<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| std::mem::replace(current, value) != *current);
}
