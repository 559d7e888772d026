//! The handle through which any task sends a Kubernetes event about this agent's Node.

pub use polydra_kubernetes::Event;
use tokio::sync::mpsc;

const QUEUE_CAPACITY: usize = 128;

/// The sending end of the queue of events.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    /// Returns the handle, and the queue for the task that does the writing.
    pub fn channel() -> (Self, mpsc::Receiver<Event>) {
        let (sender, queue) = mpsc::channel(QUEUE_CAPACITY);
        (Self(sender), queue)
    }

    /// Logs the event and queues it. This never waits: if the queue is full, only the log has it.
    pub fn send(&self, event: Event) {
        if event.is_warning() {
            tracing::warn!(reason = event.reason, "{}", event.message);
        } else {
            tracing::info!(reason = event.reason, "{}", event.message);
        }
        drop(self.0.try_send(event));
    }
}
