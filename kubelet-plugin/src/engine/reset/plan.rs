//! What to do next about one device. This does no I/O and reads no clock.

use std::time::Duration;

use polydra_api::node_status::{Repair, ResetRequest};
use polydra_model::{Remedy, bounded};

use crate::discovery::health::resets::{Record, Stage};

/// How many automatic resets one fault gets, and how many faults get one within [`WINDOW`].
const MOST_TRIES: u32 = 3;
const WINDOW: Duration = Duration::from_secs(24 * 60 * 60);

/// The limits that the agent's flags set.
#[derive(Clone, Copy)]
pub struct Rules {
    pub is_automatic: bool,
    /// How long a reset may take, and how long the device may then take to reappear.
    pub timeout: Duration,
    /// The wait between two tries.
    pub pause: Duration,
}

/// What is known of one whole device.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The most drastic remedy that any of its faults needs.
    pub remedy: Option<Remedy>,
    /// Its persisting faults, with the vendor's codes.
    pub evidence: String,
    pub presence: Presence,
    /// Its serial number, or empty if that is not known.
    pub serial: String,
    pub request: Option<ResetRequest>,
    /// Why it cannot be reset now.
    pub obstacle: Option<String>,
    /// Why only an admin may have it reset.
    pub reservation: Option<String>,
    /// A device that its last reset reached too, and that is not found.
    pub missing_neighbour: Option<String>,
    /// Whether the last attempt to go on with its reset failed, for a cause other than a pause.
    pub is_stalled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    /// Its family is not being discovered, so nothing is known of it.
    #[default]
    Unknown,
    Missing,
    Unhealthy,
    Healthy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Go on with the reset that the record has.
    Resume,
    /// Begin a reset, for this request or else for the device's faults.
    Begin(Option<ResetRequest>),
    Refuse(ResetRequest, String),
    /// Keep the device out for good.
    GiveUp,
    /// The device is healthy, so its next fault gets all its tries.
    CloseFault,
    /// Nothing in the record matters any more.
    Forget,
}

/// Returns what to do now, and what to tell admins. `now` is in seconds since the epoch.
pub fn plan(record: &Record, facts: &Facts, rules: Rules, now: i64) -> (Option<Action>, Repair) {
    let age = Duration::from_secs(now.abs_diff(record.since));
    let evidence = if facts.evidence.is_empty() { &record.evidence } else { &facts.evidence };
    let report = |remedy: Option<Remedy>, note: &str| {
        let evidence = remedy.map_or("", |_| evidence);
        let parts = Vec::from_iter([evidence, note].into_iter().filter(|part| !part.is_empty()));
        Repair {
            needs: remedy.map_or("", Remedy::as_str).into(),
            message: bounded::message(parts.join("; ")),
            last_request: record.answer.clone(),
        }
    };
    match record.stage {
        Stage::Idle => {}
        stage if age > rules.timeout && (stage == Stage::Resetting || facts.is_stalled) => {
            let note = format!("its reset has not ended in {} s", rules.timeout.as_secs());
            return (Some(Action::Resume), report(Some(Remedy::Reboot), &note));
        }
        _ => return (Some(Action::Resume), report(None, "it is being reset")),
    }
    let is_new = |request: &ResetRequest| {
        record.answer.as_ref().is_none_or(|answer| answer.id != request.id)
    };
    if let Some(request) = facts.request.clone().filter(is_new) {
        let action = match facts.obstacle.clone() {
            Some(cause) => Action::Refuse(request, cause),
            None => Action::Begin(Some(request)),
        };
        return (Some(action), report(facts.remedy, ""));
    }
    let is_replaced = ![&record.serial, &facts.serial].iter().any(|serial| serial.is_empty())
        && record.serial != facts.serial;
    if is_replaced {
        return (Some(Action::Forget), report(facts.remedy, ""));
    }
    if record.is_worn_out {
        return (None, report(Some(Remedy::Replacement), ""));
    }
    if let Some(neighbour) = &facts.missing_neighbour {
        let note = format!("{neighbour} has not reappeared since their reset");
        return (None, report(Some(Remedy::Reboot).filter(|_| age > rules.timeout), &note));
    }
    if record.tries > 0 && facts.presence == Presence::Healthy {
        return (Some(Action::CloseFault), report(None, ""));
    }
    let last_failure = record.failure.as_deref().unwrap_or("the fault outlasted it");
    let has_not_returned =
        facts.presence == Presence::Missing && !record.members.is_empty() && age > rules.timeout;
    let (action, remedy, note) = match facts.remedy {
        Some(Remedy::Reset) if record.tries >= MOST_TRIES => {
            let note = format!("{} resets have not helped; the last: {last_failure}", record.tries);
            (None, Some(Remedy::Reboot), note)
        }
        Some(Remedy::Reset) => match wait_or_act(record, facts, rules, now) {
            Ok(action) => (Some(action), facts.remedy, String::new()),
            Err(cause) => (None, facts.remedy, format!("it is not reset yet: {cause}")),
        },
        None if has_not_returned => {
            (None, Some(Remedy::Reboot), "it has not reappeared since its reset".into())
        }
        remedy => {
            let is_spent = record.is_stored()
                && (facts.presence == Presence::Healthy || record.members.is_empty())
                && facts.request.is_none()
                && recent_faults(record, now) == 0;
            (is_spent.then_some(Action::Forget), remedy, String::new())
        }
    };
    (action, report(remedy, &note))
}

/// For a device whose fault needs a reset: the action, or else why there is none yet.
fn wait_or_act(record: &Record, facts: &Facts, rules: Rules, now: i64) -> Result<Action, String> {
    if !rules.is_automatic {
        return Err("automatic resets are off".into());
    }
    if record.tries == 0 && recent_faults(record, now) >= MOST_TRIES as usize {
        return Ok(Action::GiveUp);
    }
    if let Some(cause) = facts.obstacle.as_ref().or(facts.reservation.as_ref()) {
        return Err(cause.clone());
    }
    if record.tries > 0 && now.abs_diff(record.since) < rules.pause.as_secs() {
        return Err(format!("try {} of {MOST_TRIES} is next", record.tries + 1));
    }
    Ok(Action::Begin(None))
}

fn recent_faults(record: &Record, now: i64) -> usize {
    record.faults.iter().filter(|time| is_recent(**time, now)).count()
}

pub fn is_recent(time: i64, now: i64) -> bool {
    now.abs_diff(time) < WINDOW.as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_000_000;
    const RULES: Rules = Rules {
        is_automatic: true,
        timeout: Duration::from_secs(120),
        pause: Duration::from_secs(30),
    };

    fn in_need() -> Facts {
        Facts { remedy: Some(Remedy::Reset), presence: Presence::Unhealthy, ..Facts::default() }
    }

    fn record(fields: serde_json::Value) -> Record {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn only_the_faults_of_the_last_day_wear_a_device_out() {
        let day = WINDOW.as_secs() as i64;
        for (oldest, expected) in [(day - 1, Action::GiveUp), (day, Action::Begin(None))] {
            let record = record(serde_json::json!({"faults": [NOW - oldest, NOW - 9, NOW - 5]}));
            assert_eq!(plan(&record, &in_need(), RULES, NOW).0, Some(expected));
        }
    }

    #[test]
    fn a_second_try_waits_for_the_pause() {
        for (age, expected) in [(29, None), (30, Some(Action::Begin(None)))] {
            let record = record(serde_json::json!({"tries": 1, "since": NOW - age}));
            assert_eq!(plan(&record, &in_need(), RULES, NOW).0, expected);
        }
    }

    #[test]
    fn a_device_that_does_not_reappear_needs_a_reboot() {
        let missing = Facts { presence: Presence::Missing, ..Facts::default() };
        for (age, expected) in [(120, ""), (121, "reboot")] {
            let record = record(serde_json::json!({"members": [{}], "since": NOW - age}));
            assert_eq!(plan(&record, &missing, RULES, NOW).1.needs, expected);
        }
    }

    #[test]
    fn a_reset_that_is_stalled_at_any_stage_needs_a_reboot() {
        for stage in ["closing", "ended", "reopening"] {
            let record = record(serde_json::json!({"stage": stage, "since": NOW - 121}));
            for (is_stalled, expected) in [(false, ""), (true, "reboot")] {
                let facts = Facts { is_stalled, ..Facts::default() };
                assert_eq!(plan(&record, &facts, RULES, NOW).1.needs, expected);
            }
        }
    }

    #[test]
    fn an_answered_request_does_not_keep_the_old_cards_record() {
        let answer = serde_json::json!({"id": "a", "state": "Succeeded"});
        let old = serde_json::json!({"serial": "old", "isWornOut": true, "answer": answer});
        let request = Some(ResetRequest { id: "a".into(), ..ResetRequest::default() });
        let facts = Facts { serial: "new".into(), request, ..in_need() };
        assert_eq!(plan(&record(old), &facts, RULES, NOW).0, Some(Action::Forget));
    }

    #[test]
    fn another_card_in_the_slot_starts_with_a_clean_record() {
        let record = record(serde_json::json!({"serial": "old", "isWornOut": true}));
        for (serial, expected) in [("old", None), ("", None), ("new", Some(Action::Forget))] {
            let facts = Facts { serial: serial.into(), ..Facts::default() };
            assert_eq!(plan(&record, &facts, RULES, NOW).0, expected);
        }
    }
}
