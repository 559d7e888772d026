//! Pods that come and go, and want more than a node has, so that what is freed is asked for at
//! once.

mod manifests;
pub mod overlap;

use std::sync::OnceLock;
use std::thread::{Scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
pub use manifests::{Ask, CLASS, VARIABLE};
use polydra_test_support::Wait;

use crate::Run;
use crate::api::{PODS, RESOURCES, items, text};
use crate::hosts::{HOSTS, Host, Server, Use};
use crate::plan::Round;
use crate::report::{Broken, say};

const TICK: Duration = Duration::from_millis(500);

pub struct Workload<'a> {
    pub run: &'a Run,
    pub round: &'a Round,
    /// When the round's last fault was undone.
    pub calm_since: &'a OnceLock<Instant>,
}

#[derive(PartialEq)]
enum Outcome {
    Ran,
    /// The pod failed or was deleted, and a controller would replace it.
    Lost,
    /// The pod waited for an API that its node has left.
    Unwanted,
}

impl Workload<'_> {
    pub fn start<'a>(&'a self, scope: &'a Scope<'a, '_>) {
        let mut rng = Rng::with_seed(self.round.seed);
        for host in &HOSTS {
            for (slot, ask) in self.asks(host).into_iter().enumerate() {
                let mut rng = rng.fork();
                let lifetime = move || {
                    let seconds = if rng.u8(..4) == 0 { 25..60 } else { 1..8 };
                    Duration::from_secs(rng.u64(seconds))
                };
                scope.spawn(move || self.keep(host, &slot.to_string(), &ask, lifetime));
            }
        }
    }

    fn asks(&self, host: &Host) -> Vec<Ask> {
        let mut asks = vec![Ask::Whole; host.count(Use::Whole) + 1];
        asks.extend([1, 1, 2].map(Ask::Old));
        if host.count(Use::Shared) > 0 {
            asks.extend([Ask::Shares(1), Ask::Shares(1), Ask::Shares(2), Ask::Old(2)]);
        }
        if host.count(Use::Mps) > 0 {
            asks.extend([Ask::MpsShare, Ask::MpsShare]);
        }
        if host.count(Use::Split) > 0 {
            asks.extend(
                ["1g.10gb", "3g.40gb", "4g.40gb", "4g.40gb"]
                    .map(|profile| Ask::Part(profile.into())),
            );
            asks.push(Ask::Unsplit);
        }
        if host.has_other_vendors() {
            asks.extend([1, 1, 1].map(Ask::Class).into_iter().chain([1, 2].map(Ask::OldAmd)));
            asks.extend([Ask::Chip, Ask::Core, Ask::Core, Ask::OldChip, Ask::OldChip]);
            asks.extend(["cpx", "cpx", "dpx"].map(|mode| Ask::AmdPart(mode.into())));
            asks.extend([Ask::AmdUnsplit, Ask::Function, Ask::Function]);
        }
        asks.retain(|ask| self.round.servers(host).iter().any(|server| serves(*server, ask)));
        asks
    }

    /// Runs one pod after another, until the faults have ended and a pod has run since.
    pub fn keep(&self, host: &Host, slot: &str, ask: &Ask, mut lifetime: impl FnMut() -> Duration) {
        for serial in 1.. {
            let name =
                format!("{}-r{}-{slot}-{}-{serial}", host.name, self.round.number, ask.name());
            let outcome = self.live(host, &name, ask, lifetime());
            let is_over = self.calm_since.get().is_some();
            match outcome.and_then(|outcome| self.delete(&name).map(|()| outcome)) {
                Ok(Outcome::Lost) => sleep(4 * TICK),
                Ok(_) if is_over => return,
                Ok(_) => {}
                Err(error) => {
                    let detail = format!("{name}: {error:#}; {}", self.last_warning(&name));
                    self.run.report.find(Broken::Stuck, detail);
                    drop(self.run.api.delete(&format!("{PODS}/{name}?gracePeriodSeconds=1")));
                    return;
                }
            }
        }
    }

    fn live(&self, host: &Host, name: &str, ask: &Ask, lifetime: Duration) -> Result<Outcome> {
        let Run { api, observer, report, .. } = self.run;
        let templates = format!("{RESOURCES}/namespaces/default/resourceclaimtemplates");
        self.insist(|| {
            if let Some(template) = manifests::template(host, ask) {
                api.create(&templates, &template)?;
            }
            api.create(PODS, &manifests::pod(host, name, ask))
        })?;
        let (created, mut first_seen) = (Instant::now(), None);
        let [_, last_server] = self.round.servers(host);
        for tick in 1_u32.. {
            let (now, calm_since) = (Instant::now(), self.calm_since.get());
            sleep(TICK);
            if observer.has_seen(name, now) {
                let age = first_seen.get_or_insert(now).elapsed();
                if age >= lifetime || calm_since.is_some() {
                    report.count(&format!("pods ran: {}", ask.name()));
                    if let Some(reason) = self.binding_reason(name) {
                        report.count(&format!("pods bound after their partition was {reason}"));
                    }
                    break;
                }
            } else if tick % 4 == 0 {
                let Ok(pod) = api.get(&format!("{PODS}/{name}")) else { continue };
                let (phase, reason) = (text(&pod, "/status/phase"), text(&pod, "/status/reason"));
                if pod.is_null() {
                    report.count("pods deleted by a fault");
                    return Ok(Outcome::Lost);
                } else if phase == "Failed" {
                    let message = text(&pod, "/status/message");
                    ensure!(!ask.is_claim(), "it failed: {reason} {message}");
                    say!("{name} failed: {reason} {message}");
                    report.count("pods failed by the kubelet, and replaced");
                    ensure!(!self.is_late(), "it failed: {reason} {message}");
                    return Ok(Outcome::Lost);
                } else if calm_since.is_some()
                    && !serves(last_server, ask)
                    && text(&pod, "/spec/nodeName").is_empty()
                {
                    report.count("pods withdrawn, since their node had left their API");
                    return Ok(Outcome::Unwanted);
                } else if self.is_late() && created.elapsed() > self.run.patience {
                    bail!("it does not run: {}", pod.get("status").unwrap_or_default());
                }
            }
        }
        Ok(Outcome::Ran)
    }

    /// The agent's answer to the scheduler, if the pod's claim had a binding condition.
    fn binding_reason(&self, name: &str) -> Option<String> {
        let pod = self.run.api.get(&format!("{PODS}/{name}")).ok()?;
        let claim = pod.pointer("/status/resourceClaimStatuses/0/resourceClaimName")?.as_str()?;
        let claims = format!("{RESOURCES}/namespaces/default/resourceclaims");
        let claim = self.run.api.get(&format!("{claims}/{claim}")).ok()?;
        claim.pointer("/status/devices/0/conditions/0/reason")?.as_str().map(String::from)
    }

    fn delete(&self, name: &str) -> Result<()> {
        let path = format!("{PODS}/{name}");
        self.insist(|| self.run.api.delete(&format!("{path}?gracePeriodSeconds=1")))?;
        let deleted = Instant::now();
        let is_gone = || self.run.api.get(&path).is_ok_and(|pod| pod.is_null());
        // The time is up only once the faults have ended, however long they take.
        let is_overdue = || self.is_late() && deleted.elapsed() >= self.run.patience;
        let wait = Wait::up_to(Duration::MAX).every(2 * TICK);
        let has_ended = wait.poll(is_gone, |is_gone| *is_gone || is_overdue());
        ensure!(has_ended == Ok(true), "it does not end");
        Ok(())
    }

    fn insist<T>(&self, call: impl FnMut() -> Result<T>) -> Result<T> {
        crate::within(self.run.patience, call)
    }

    fn is_late(&self) -> bool {
        self.calm_since.get().is_some_and(|time| time.elapsed() > self.run.patience)
    }

    fn last_warning(&self, pod: &str) -> String {
        let selector = format!("fieldSelector=type%3DWarning,involvedObject.name%3D{pod}");
        let events = self.run.api.get(&format!("/api/v1/namespaces/default/events?{selector}"));
        let events = events.unwrap_or_default();
        let last = items(&events).iter().max_by_key(|event| text(event, "/lastTimestamp"));
        last.map_or("no warning", |event| text(event, "/message")).into()
    }
}

fn serves(server: Server, ask: &Ask) -> bool {
    ask.is_claim() == (server == Server::Dra)
}
