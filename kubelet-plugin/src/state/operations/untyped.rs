//! The reason of an error that has no type of its own yet.

use polydra_api::DeviceConfigError;
use polydra_model::{ArrangeError, HostError};
use polydra_slices::ApiError;
use tokio::time::error::Elapsed;

use super::counters::{Failure, FailureReason};
use polydra_ledger::LedgerError;

impl Failure for anyhow::Error {
    fn reason(&self) -> FailureReason {
        use FailureReason::{Api, Config, Held, Host, Ledger, Refused, Timeout};
        if let Some(error) = self.downcast_ref::<crate::engine::EngineError>() {
            return error.reason();
        }
        let of_cause = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref() {
            Some(LedgerError::Conflict(_)) => Some(Held),
            Some(_) => Some(Ledger),
            None if cause.is::<ApiError>() => Some(Api),
            None if cause.is::<DeviceConfigError>() => Some(Config),
            None if cause.is::<HostError>() || cause.is::<ArrangeError>() => Some(Host),
            None => cause.is::<Elapsed>().then_some(Timeout),
        };
        self.chain().find_map(of_cause).unwrap_or(Refused)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_reason_is_found_under_any_context_and_is_never_the_errors_text() {
        let held = LedgerError::Conflict(polydra_ledger::Conflict::Held {
            device: "a".into(),
            holder: "b".into(),
        });
        assert_eq!(anyhow!(held).context("cannot record").reason(), FailureReason::Held);
        let not_served = anyhow!(ApiError::NotServed).context("cannot read");
        assert_eq!(not_served.reason(), FailureReason::Api);
        assert_eq!(anyhow!("held").reason(), FailureReason::Refused);
    }

    #[test]
    fn every_kind_of_contention_counts_as_held_and_not_as_a_fault_of_the_ledger() {
        let name = || "a".to_owned();
        for contention in [
            LedgerError::Conflict(polydra_ledger::Conflict::Overlaps {
                device: name(),
                former: name(),
                holder: name(),
            }),
            LedgerError::Conflict(polydra_ledger::Conflict::Covers {
                device: name(),
                held: name(),
                holder: name(),
            }),
            LedgerError::Conflict(polydra_ledger::Conflict::Full { device: name() }),
            LedgerError::Conflict(polydra_ledger::Conflict::Settings {
                device: name(),
                holder: name(),
            }),
        ] {
            assert_eq!(anyhow!(contention).reason(), FailureReason::Held);
        }
        let busy = LedgerError::Abandoned;
        assert_eq!(anyhow!(busy).reason(), FailureReason::Ledger);
    }
}
