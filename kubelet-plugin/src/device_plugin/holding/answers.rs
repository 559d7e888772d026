//! Our answers that the kubelet may not have stored yet, whose records a survey must keep.
//!
//! The kubelet writes its checkpoint only after all of a container's resources, and the next
//! resource's plugin may take any time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// The kubelet makes its next call, or stores what it has, within this of an answer.
const GRACE: Duration = Duration::from_secs(5);
/// Later calls keep an answer for at most this long, since they may be for other pods.
const LONGEST_ADMISSION: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Answers(Arc<Mutex<State>>);

struct State {
    /// By UID. `None` stands for any answer of the previous agent.
    pending: BTreeMap<Option<String>, Pending>,
    calls_in_flight: usize,
    last_call_ended: Instant,
}

struct Pending {
    made: Instant,
    /// The UIDs of the pods that it may be for and that the kubelet has yet to admit.
    pods: Option<BTreeSet<String>>,
}

/// An Allocate call, which ends when this is dropped.
pub struct Call(Answers);

impl Answers {
    pub fn starting_now() -> Self {
        let now = Instant::now();
        let pending = [(None, Pending { made: now, pods: None })].into();
        Self(Arc::new(Mutex::new(State { pending, calls_in_flight: 0, last_call_ended: now })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin_call(&self) -> Call {
        self.state().calls_in_flight += 1;
        Call(self.clone())
    }

    /// Forgets the answers whose admission had ended before a survey began. `arriving` are the pods
    /// that were not yet admitted just before that survey read the checkpoint.
    pub fn settle(&self, began: Instant, arriving: &BTreeSet<String>) {
        let mut state = self.state();
        let is_being_called = state.calls_in_flight > 0 || began < state.last_call_ended + GRACE;
        state.pending.retain(|_, answer| {
            if is_being_called && began < answer.made + LONGEST_ADMISSION {
                return true;
            }
            let pods = answer.pods.get_or_insert_with(|| arriving.clone());
            pods.retain(|pod| arriving.contains(pod));
            !pods.is_empty()
        });
    }

    pub fn is_pending(&self, uid: &str) -> bool {
        self.state().pending.keys().any(|key| key.as_deref().is_none_or(|key| key == uid))
    }
}

impl Call {
    /// Call this before writing the answer's record.
    pub fn expect(&self, uid: &str) {
        let answer = Pending { made: Instant::now(), pods: None };
        self.0.state().pending.insert(Some(uid.to_owned()), answer);
    }
}

impl Drop for Call {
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

    /// Whether a survey after so long, with these pods arriving, keeps the answer.
    async fn is_kept(answers: &Answers, after: Duration, arriving: &[&str]) -> bool {
        advance(after).await;
        answers.settle(Instant::now(), &arriving.iter().map(|pod| pod.to_string()).collect());
        answers.is_pending("answer")
    }

    async fn answering() -> (Answers, Call) {
        let answers = Answers::starting_now();
        assert!(is_kept(&answers, GRACE / 2, &[]).await, "the last agent may have just answered");
        assert!(!is_kept(&answers, GRACE, &[]).await);
        let call = answers.begin_call();
        call.expect("answer");
        (answers, call)
    }

    #[tokio::test(start_paused = true)]
    async fn the_grace_starts_when_a_slow_commit_has_ended() {
        let (answers, call) = answering().await;
        assert!(is_kept(&answers, GRACE * 2, &[]).await);
        drop(call);
        assert!(is_kept(&answers, GRACE / 2, &[]).await);
        assert!(!is_kept(&answers, GRACE / 2, &[]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn our_slow_call_for_a_second_resource_keeps_it_but_endless_calls_do_not() {
        let (answers, call) = answering().await;
        drop(call);
        let _second = answers.begin_call();
        assert!(is_kept(&answers, GRACE * 2, &[]).await);
        assert!(!is_kept(&answers, LONGEST_ADMISSION, &[]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn it_stays_while_its_pod_waits_for_another_plugin_but_not_for_later_pods() {
        let (answers, call) = answering().await;
        drop(call);
        assert!(is_kept(&answers, GRACE * 2, &["pod"]).await);
        assert!(is_kept(&answers, LONGEST_ADMISSION, &["pod", "later"]).await);
        assert!(!is_kept(&answers, GRACE, &["later"]).await);
    }
}
