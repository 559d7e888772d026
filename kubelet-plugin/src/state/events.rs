//! Kubernetes events on this agent's Node, and the handle through which any task sends one.

use k8s_openapi::jiff::Timestamp;
use tokio::sync::mpsc;

const QUEUE_CAPACITY: usize = 128;

/// An event's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    Normal,
    Warning,
}

/// An event that is yet to be written.
#[derive(Debug)]
pub struct Event {
    pub event_type: EventType,
    /// A public name in UpperCamelCase, such as `DeviceUnhealthy`.
    pub reason: &'static str,
    pub message: String,
    /// When it happened, which can be long before it is written.
    pub time: Timestamp,
}

impl Event {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { event_type: EventType::Normal, reason, message, time: Timestamp::now() }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { event_type: EventType::Warning, ..Self::normal(reason, message) }
    }
}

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
        match event.event_type {
            EventType::Normal => tracing::info!(reason = event.reason, "{}", event.message),
            EventType::Warning => tracing::warn!(reason = event.reason, "{}", event.message),
        }
        drop(self.0.try_send(event));
    }
}
