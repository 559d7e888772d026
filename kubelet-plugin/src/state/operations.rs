//! Counters of how long the agent's operations take, and why they fail.
//!
//! A failure's reason follows from its error's variant and never from its text, so the number of
//! series is fixed.

use std::sync::LazyLock;
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// The upper bounds of the histogram's buckets, in seconds.
const BUCKETS: [f64; 10] = [0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

/// The `operation` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Prepare,
    Unprepare,
    Allocate,
    Discover,
    WriteSlice,
}

/// The `reason` label of a failed operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum FailureReason {
    /// A request to the API server failed.
    Api,
    /// The claim's opaque config is invalid.
    Config,
    /// Somebody else changed or deleted the object first.
    Conflict,
    /// Another holder has the device.
    Held,
    /// The host lacks something that the device needs, or the hardware could not be set up.
    Host,
    /// The ledger could not be read, locked or written.
    Ledger,
    /// The operation ran out of time, or its caller gave up.
    Timeout,
    /// The request cannot be granted as it stands.
    Refused,
}

/// An error that says under which reason it is counted.
pub trait Failure {
    fn reason(&self) -> FailureReason;
}

impl Operation {
    /// The reasons that this operation has series for. The last also counts any other reason.
    fn reasons(self) -> &'static [FailureReason] {
        use FailureReason::{Api, Config, Conflict, Held, Host, Ledger, Refused, Timeout};
        match self {
            Self::Prepare => &[Api, Config, Held, Host, Ledger, Timeout, Refused],
            Self::Unprepare => &[Host, Ledger, Timeout, Refused],
            Self::Allocate => &[Held, Host, Ledger, Timeout, Refused],
            Self::Discover => &[Timeout, Host],
            Self::WriteSlice => &[Conflict, Refused, Timeout, Api],
        }
    }

    /// Runs `work`, and records its duration and any failure. If the future is dropped before it
    /// ends, that counts as a timeout.
    pub async fn time<T, E: Failure>(
        self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let timer = Timer::start(self);
        let outcome = work.await;
        timer.stop(outcome.as_ref().err().map(Failure::reason));
        outcome
    }

    /// Counts a failure without recording a duration.
    pub fn count_failure(self, reason: FailureReason) {
        let reasons = self.reasons();
        if let Some(reason) = reasons.iter().find(|listed| **listed == reason).or(reasons.last()) {
            self.failures(*reason).inc();
        }
    }

    fn durations(self) -> Histogram {
        DURATIONS.get_or_create(&[("operation", self.into())]).clone()
    }

    fn failures(self, reason: FailureReason) -> Counter {
        FAILURES.get_or_create(&[("operation", self.into()), ("reason", reason.into())]).clone()
    }
}

type Labels<const N: usize> = [(&'static str, &'static str); N];

static DURATIONS: LazyLock<Family<Labels<1>, Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(BUCKETS)));
static FAILURES: LazyLock<Family<Labels<2>, Counter>> = LazyLock::new(Family::default);

/// Adds the operations' metrics to a scrape.
pub fn register(registry: &mut Registry) {
    // Every series is created at zero, because Prometheus sees no increase in a first value.
    for operation in <Operation as strum::VariantArray>::VARIANTS {
        operation.durations();
        for reason in operation.reasons() {
            operation.failures(*reason);
        }
    }
    let help = "How long the agent's operations took, failed ones too";
    registry.register("polydra_operation_duration_seconds", help, DURATIONS.clone());
    registry.register("polydra_operation_failures", "Operations that failed", FAILURES.clone());
}

/// Times one operation. If it is dropped before [`Timer::stop`], the operation's caller has given
/// up, which counts as a timeout.
pub struct Timer {
    operation: Operation,
    started: Instant,
    failure: Option<FailureReason>,
}

impl Timer {
    pub fn start(operation: Operation) -> Self {
        Self { operation, started: Instant::now(), failure: Some(FailureReason::Timeout) }
    }

    /// Records the duration. `failure` is `None` if the operation succeeded.
    pub fn stop(mut self, failure: Option<FailureReason>) {
        self.failure = failure;
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.operation.durations().observe(self.started.elapsed().as_secs_f64());
        if let Some(reason) = self.failure {
            self.operation.count_failure(reason);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::FailureReason::{Api, Refused, Timeout};
    use super::*;

    impl Failure for FailureReason {
        fn reason(&self) -> FailureReason {
            *self
        }
    }

    #[test]
    fn an_abandoned_call_counts_as_a_timeout_and_an_unlisted_reason_as_the_last() {
        let unprepare = Operation::Unprepare;
        let never = std::future::pending::<Result<(), FailureReason>>();
        assert!(unprepare.time(never).now_or_never().is_none());
        for outcome in [Ok(()), Err(Api)] {
            assert_eq!(unprepare.time(async { outcome }).now_or_never(), Some(outcome));
        }
        let counts = [Timeout, Refused, Api].map(|reason| unprepare.failures(reason).get());
        assert_eq!(counts, [1, 1, 0]);
    }
}
