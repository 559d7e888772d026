//! Sets the conditions for which the scheduler waits before it binds a pod with a partition.

use k8s_openapi::jiff::Timestamp;
use polydra_kubernetes::{ApiError, ResourceApi};
use polydra_model::bounded;
use polydra_proto::wire::Fields;
use polydra_slices::{PARTITION_FAILED, PARTITION_READY};

use super::protobuf::{self, DeviceId};
use crate::state::claim_statuses::{BindingAnswer, Readiness};

// The numbers of the fields.
const ENTRY_CONDITIONS: u64 = 4;
/// The fields type, status, reason and message of a condition.
const CONDITION_TEXTS: [u64; 4] = [1, 2, 5, 6];
const CONDITION_TIME: u64 = 4;
const TIME_SECONDS: u64 = 1;

pub async fn write(api: &ResourceApi, pool: &str, answer: &BindingAnswer) -> Result<(), ApiError> {
    let (kind, status, reason, message) = match &answer.readiness {
        Readiness::Made => (PARTITION_READY, "True", "Made", "the partition exists"),
        Readiness::Deferred(cause) => (PARTITION_READY, "True", "Deferred", cause.as_str()),
        Readiness::Waiting(cause) => (PARTITION_READY, "False", "Held", cause.as_str()),
        Readiness::Failed(cause) => (PARTITION_FAILED, "True", "CannotMake", cause.as_str()),
    };
    let message = bounded::message(message);
    let texts = [kind, status, reason, &message];
    let devices = Vec::from_iter(answer.record.grants.iter().map(DeviceId::of_grant));
    protobuf::write(api, &answer.record, pool, &devices, &|_, entry| with_condition(entry, texts))
        .await
}

/// Returns the entry with only this condition, or `None` if it has that already.
fn with_condition(entry: Fields, texts: [&str; 4]) -> Option<Fields> {
    let is_current =
        |found: Fields| CONDITION_TEXTS.map(|number| found.text(number)) == texts.map(Some);
    if entry.all(ENTRY_CONDITIONS).filter_map(Fields::parse).any(is_current) {
        return None;
    }
    let now = Timestamp::now().as_second().unsigned_abs();
    let time = Fields::default().with_integer(TIME_SECONDS, now);
    let timed = Fields::default().with(CONDITION_TIME, [time]);
    let fields = CONDITION_TEXTS.into_iter().zip(texts);
    let condition = fields.fold(timed, |condition, (number, text)| condition.with(number, [text]));
    Some(entry.with(ENTRY_CONDITIONS, [condition]))
}
