//! How long the driver's own work takes, and why it fails. A reason follows from an error's type,
//! never from its text, so their number is fixed.

use std::sync::LazyLock;
use std::time::Instant;

use anyhow::Result;
use http::{Method, Request};
use kube::Client;
use kube::client::Body;
use polydra_api::DeviceConfigError;
use polydra_model::{ArrangeError, Discovery, HostError};
use polydra_slices::ApiError;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::error::Elapsed;

use crate::ledger::LedgerError;

const BUCKETS: [f64; 10] = [0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Prepare,
    Unprepare,
    Allocate,
    Discover,
    WriteSlice,
}

impl Operation {
    const ALL: [Self; 5] =
        [Self::Prepare, Self::Unprepare, Self::Allocate, Self::Discover, Self::WriteSlice];

    /// Its label, and its reasons. The last stands for any other.
    fn words(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Prepare => {
                ("prepare", &["api", "config", "held", "host", "ledger", "timeout", "refused"])
            }
            Self::Unprepare => ("unprepare", &["host", "ledger", "timeout", "refused"]),
            Self::Allocate => ("allocate", &["held", "host", "ledger", "timeout", "refused"]),
            Self::Discover => ("discover", &["timeout", "host"]),
            Self::WriteSlice => ("write_slice", &["conflict", "refused", "timeout", "api"]),
        }
    }

    pub async fn time<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let timer = Timer::start(self);
        let outcome = work.await;
        timer.stop(outcome.as_ref().err().map(reason));
        outcome
    }

    pub fn count_failure(self, reason: &str) {
        let (name, reasons) = self.words();
        if let Some(reason) = reasons.iter().find(|own| **own == reason).or(reasons.last()) {
            FAILURES.get_or_create(&[("operation", name), ("reason", reason)]).inc();
        }
    }
}

type Pairs<const N: usize> = [(&'static str, &'static str); N];

static DURATIONS: LazyLock<Family<Pairs<1>, Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(BUCKETS)));
static FAILURES: LazyLock<Family<Pairs<2>, Counter>> = LazyLock::new(Family::default);

pub fn register(registry: &mut Registry) {
    // A counter that first appears with its first failure shows no increase.
    for (name, reasons) in Operation::ALL.map(Operation::words) {
        drop(DURATIONS.get_or_create(&[("operation", name)]));
        for reason in reasons {
            drop(FAILURES.get_or_create(&[("operation", name), ("reason", reason)]));
        }
    }
    let help = "How long the agent's operations took, failed ones too";
    registry.register("polydra_operation_duration_seconds", help, DURATIONS.clone());
    registry.register("polydra_operation_failures", "Operations that failed", FAILURES.clone());
}

/// One that is dropped without being stopped had a caller who gave up.
struct Timer {
    operation: Operation,
    started: Instant,
    failure: Option<&'static str>,
}

impl Timer {
    fn start(operation: Operation) -> Self {
        Self { operation, started: Instant::now(), failure: Some("timeout") }
    }

    fn stop(mut self, failure: Option<&'static str>) {
        self.failure = failure;
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let labels = [("operation", self.operation.words().0)];
        DURATIONS.get_or_create(&labels).observe(self.started.elapsed().as_secs_f64());
        self.failure.into_iter().for_each(|reason| self.operation.count_failure(reason));
    }
}

fn reason(error: &anyhow::Error) -> &'static str {
    let of_cause = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref() {
        Some(error) if LedgerError::is_contention(error) => Some("held"),
        Some(_) => Some("ledger"),
        None if cause.is::<ApiError>() => Some("api"),
        None if cause.is::<DeviceConfigError>() => Some("config"),
        None if cause.is::<HostError>() || cause.is::<ArrangeError>() => Some("host"),
        None => cause.is::<Elapsed>().then_some("timeout"),
    };
    error.chain().find_map(of_cause).unwrap_or("refused")
}

pub fn time_discovery(discover: impl FnOnce() -> Discovery) -> Discovery {
    let timer = Timer::start(Operation::Discover);
    let found = discover();
    timer.stop(found.is_out_of_reach().then_some("host"));
    found
}

/// The same client, with its writes of slices timed.
pub fn timing_slice_writes(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let is_write = request.method() != Method::GET
            && request.uri().path().split('/').nth(4) == Some("resourceslices")
            && !request.uri().query().is_some_and(|query| query.contains("dryRun"));
        let (client, timer) =
            (client.clone(), is_write.then(|| Timer::start(Operation::WriteSlice)));
        async move {
            let response = client.send(request).await;
            if let Some(timer) = timer {
                timer.stop(match response.as_ref().map(|response| response.status().as_u16()) {
                    Ok(..400) => None,
                    Ok(404 | 409) => Some("conflict"),
                    Ok(429 | 500..) | Err(_) => Some("api"),
                    Ok(_) => Some("refused"),
                });
            }
            response
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_reason_is_found_under_any_context_and_is_never_the_errors_text() {
        let held = LedgerError::Held { device: "a".into(), holder: "b".into() };
        assert_eq!(reason(&anyhow!(held).context("cannot record")), "held");
        assert_eq!(reason(&anyhow!(ApiError::NotServed).context("cannot read")), "api");
        assert_eq!(reason(&anyhow!("held")), "refused");
    }

    #[test]
    fn every_kind_of_contention_counts_as_held_and_not_as_a_fault_of_the_ledger() {
        let name = || "a".to_owned();
        for contention in [
            LedgerError::Overlaps { device: name(), former: name(), holder: name() },
            LedgerError::Covers { device: name(), held: name(), holder: name() },
            LedgerError::Full { device: name() },
            LedgerError::Settings { device: name(), holder: name() },
        ] {
            assert_eq!(reason(&anyhow!(contention)), "held");
        }
        assert_eq!(
            reason(&anyhow!(LedgerError::Busy(name().into(), Default::default()))),
            "ledger"
        );
    }

    #[test]
    fn a_call_that_is_given_up_on_counts_as_a_timeout() {
        let count = |reason| {
            FAILURES.get_or_create(&[("operation", "unprepare"), ("reason", reason)]).get()
        };
        assert!(Operation::Unprepare.time::<()>(std::future::pending()).now_or_never().is_none());
        drop(Operation::Unprepare.time(async { Ok(()) }).now_or_never());
        Operation::Unprepare.count_failure("api");
        assert_eq!(["timeout", "refused", "api"].map(count), [1, 1, 0]);
    }
}
