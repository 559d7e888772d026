//! Our `Allocate` responses that the kubelet may not have stored yet. No source shows them, and
//! their records must stay in the ledger all the same.
//!
//! The kubelet writes its checkpoint only after it has allocated all of a container's resources,
//! and the plugin of the next resource may take any time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// After a response, the kubelet makes its next call or writes its checkpoint within this time.
///
/// This is a heuristic, which matters only for a pod that our watch has not shown yet. The
/// response of a pod that is seen to be arriving is kept until that pod is admitted.
const GRACE: Duration = Duration::from_secs(5);
/// Later calls keep a response for at most this long, since they may be for other pods. This is a
/// heuristic too.
const LONGEST_ADMISSION: Duration = Duration::from_secs(60);

/// The responses whose records must be kept. Clones share one set.
#[derive(Clone)]
pub struct PendingResponses(Arc<Mutex<State>>);

struct State {
    responses: BTreeMap<Key, Pending>,
    calls_in_flight: usize,
    last_call_ended: Instant,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    /// The previous agent may have sent any response just before this one started.
    AnyOfPreviousAgent,
    /// The UID of the response's record.
    Record(String),
}

struct Pending {
    made: Instant,
    /// The UIDs of the pods that the response may be for, and that the kubelet has yet to admit. It
    /// is `None` until the grace has ended.
    pods: Option<BTreeSet<String>>,
}

/// An `Allocate` call, which ends when this is dropped.
pub struct AllocateCall(PendingResponses);

impl PendingResponses {
    pub fn starting_now() -> Self {
        let now = Instant::now();
        let responses = [(Key::AnyOfPreviousAgent, Pending { made: now, pods: None })].into();
        Self(Arc::new(Mutex::new(State { responses, calls_in_flight: 0, last_call_ended: now })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin_call(&self) -> AllocateCall {
        self.state().calls_in_flight += 1;
        AllocateCall(self.clone())
    }

    /// Forgets the responses whose admission had ended when a snapshot `began`. `arriving` has the
    /// UIDs of the pods that were not yet admitted just before that snapshot read the checkpoint.
    pub fn forget_settled(&self, began: Instant, arriving: &BTreeSet<String>) {
        let mut state = self.state();
        let is_being_called = state.calls_in_flight > 0 || began < state.last_call_ended + GRACE;
        state.responses.retain(|_, response| {
            if is_being_called && began < response.made + LONGEST_ADMISSION {
                return true;
            }
            let pods = response.pods.get_or_insert_with(|| arriving.clone());
            pods.retain(|pod| arriving.contains(pod));
            !pods.is_empty()
        });
    }

    /// Returns whether the record with this UID may be that of a pending response.
    pub fn contains(&self, uid: &str) -> bool {
        self.state().responses.keys().any(|key| match key {
            Key::AnyOfPreviousAgent => true,
            Key::Record(pending_uid) => pending_uid == uid,
        })
    }
}

impl AllocateCall {
    /// Keeps snapshots from removing the response's record. Call it before writing that record.
    pub fn protect_record(&self, uid: &str) {
        let response = Pending { made: Instant::now(), pods: None };
        self.0.state().responses.insert(Key::Record(uid.to_owned()), response);
    }
}

impl Drop for AllocateCall {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.calls_in_flight -= 1;
        state.last_call_ended = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    /// Returns whether a snapshot after this time, with these pods arriving, keeps the response.
    async fn is_kept(pending: &PendingResponses, after: Duration, arriving: &[&str]) -> bool {
        advance(after).await;
        pending
            .forget_settled(Instant::now(), &arriving.iter().map(|pod| pod.to_string()).collect());
        pending.contains("response")
    }

    async fn in_a_call() -> (PendingResponses, AllocateCall) {
        let pending = PendingResponses::starting_now();
        assert!(is_kept(&pending, GRACE / 2, &[]).await, "the last agent may have just answered");
        assert!(!is_kept(&pending, GRACE, &[]).await);
        let call = pending.begin_call();
        call.protect_record("response");
        (pending, call)
    }

    #[tokio::test(start_paused = true)]
    async fn the_grace_starts_when_a_slow_commit_has_ended() {
        let (pending, call) = in_a_call().await;
        assert!(is_kept(&pending, GRACE * 2, &[]).await);
        drop(call);
        assert!(is_kept(&pending, GRACE / 2, &[]).await);
        assert!(!is_kept(&pending, GRACE / 2, &[]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn our_slow_call_for_a_second_resource_keeps_a_response_but_endless_calls_do_not() {
        let (pending, call) = in_a_call().await;
        drop(call);
        let _second = pending.begin_call();
        assert!(is_kept(&pending, GRACE * 2, &[]).await);
        assert!(!is_kept(&pending, LONGEST_ADMISSION, &[]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_response_stays_while_its_pod_waits_for_another_plugin_but_not_for_later_pods() {
        let (pending, call) = in_a_call().await;
        drop(call);
        assert!(is_kept(&pending, GRACE * 2, &["pod"]).await);
        assert!(is_kept(&pending, LONGEST_ADMISSION, &["pod", "later"]).await);
        assert!(!is_kept(&pending, GRACE, &["later"]).await);
    }
}
