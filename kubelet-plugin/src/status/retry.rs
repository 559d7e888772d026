//! The pause between attempts to write to the API server.

use std::time::Duration;

/// How long a failed write of an event, a label or the AcceleratorNode waits to be tried again.
/// Every node retries during an outage, and none of these is urgent.
pub const RETRY_INTERVAL: Duration = Duration::from_secs(15);
