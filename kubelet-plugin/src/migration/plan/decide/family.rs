//! Decides who serves one family, and whether it is fenced.

use std::collections::BTreeSet;

use polydra_api::node_status::{FamilyState, FamilyStatus, Mode, TAKEOVER_LABEL};
use polydra_model::is_of_family;

use super::decision::Decision;
use super::{devices, resources};
use crate::migration::plan::evidence::Sign;
use crate::migration::plan::refusals::TakeoverRefusal;
use crate::migration::plan::view::{Doubt, FamilyView, View};
use crate::state::serving::{FamilyRecord, Role, Stored};

/// What a takeover is waiting for.
#[derive(Debug, thiserror::Error)]
enum TakeoverObstacle {
    #[error("cannot ask the cluster what else runs here")]
    PartialEvidence,
    #[error(transparent)]
    Refused(TakeoverRefusal),
    #[error("the DRA driver {0} has claims allocated here")]
    VendorClaims(String),
    #[error(transparent)]
    VendorPresent(Sign),
    #[error(transparent)]
    HoldersInDoubt(Doubt),
    #[error("asking whether the vendor's DRA driver has claims here")]
    ClaimsNotListed,
}

/// A [`FamilyState`] with its cause.
enum Situation {
    Served,
    LeftToVendor(Sign),
    TakingOver(TakeoverObstacle),
    HandingBack,
    Fenced(Sign),
}

/// Adds one family's role, devices, endpoints and status to the decision.
pub fn decide(next: &mut Decision, family: &FamilyView, view: &View) {
    let (evidence, before) = (&family.evidence, next.stored.families.get(family.name).copied());
    // A new family stays undecided, and so unserved, until the vendor can be ruled in or out.
    if before.is_none() && evidence.is_partial {
        return;
    }
    let presence = evidence.presence();
    let mut record = before.unwrap_or_default();
    record.vendor_seen |= presence.is_some() || !evidence.resources.is_empty();
    record.vendor_dra_driver_seen |= !evidence.dra_drivers.is_empty();
    let may_serve = family.has_takeover_label || !record.vendor_seen;

    let mut obstacle = None;
    match record.role {
        // A node that has lost its stored state must not abandon the claims in its ledger.
        Role::Off if before.is_none() && (!record.vendor_seen || family.has_claims) => {
            record.role = Role::Serving;
            let mode = next.stored.mode;
            devices::pin_apis(&mut next.stored, family, mode);
        }
        Role::Off if family.has_takeover_label => {
            obstacle = takeover_obstacle(next, family, record, view);
            if obstacle.is_none() {
                record.role = Role::Serving;
                take_over(&mut next.stored, family);
            }
        }
        Role::Serving if !may_serve => {
            // A vendor's plugin that is on its way will not wait for our taint to take effect.
            if next.begin_move(view) || presence.is_some() {
                (record.role, next.stored.moving) = (Role::Releasing, true);
            }
        }
        Role::Releasing if may_serve => (record.role, next.stored.moving) = (Role::Serving, true),
        Role::Off | Role::Serving | Role::Releasing => {}
    }
    next.stored.families.insert(family.name.into(), record);
    devices::move_released(&mut next.stored, family, view);
    if record.role == Role::Releasing && can_let_go(&next.stored, family, view) {
        (record.role, next.stored.moving) = (Role::Off, true);
        next.stored.families.insert(family.name.into(), record);
    }

    let not_ruled_out = (family.had_conflict && evidence.is_partial).then_some(Sign::NotRuledOut);
    let sign = presence.or_else(|| evidence.registration()).or(not_ruled_out);
    // Just after a takeover, the Node's status still has the count of the plugin that has gone.
    let is_just_taken = before.is_some_and(|before| before.role == Role::Off);
    let situation = match (record.role, sign, obstacle) {
        (Role::Serving | Role::Releasing, Some(sign), _) if !is_just_taken => {
            Situation::Fenced(sign)
        }
        (Role::Serving, ..) => Situation::Served,
        (Role::Releasing, ..) => Situation::HandingBack,
        (Role::Off, _, Some(obstacle)) => Situation::TakingOver(obstacle),
        (Role::Off, sign, None) => Situation::LeftToVendor(sign.unwrap_or(Sign::SeenBefore)),
    };
    let has_conflict = matches!(situation, Situation::Fenced(_));
    // Taking the name from a plugin that is about to be handed the family would only cut it off.
    let keeps_family = record.role == Role::Serving && may_serve;
    let is_contested = has_conflict && (keeps_family || family.has_claims);
    next.needs_taint |= has_conflict;
    next.stored.moving |= has_conflict;
    next.must_reregister |= is_contested;
    resources::update(next, family, record.role, is_contested, view);
    next.families.push(status(family, record, situation));
}

/// Returns what a takeover waits for. It also asks for the taint and for a list of the claims, once
/// the takeover has come far enough to need them.
fn takeover_obstacle(
    next: &mut Decision,
    family: &FamilyView,
    record: FamilyRecord,
    view: &View,
) -> Option<TakeoverObstacle> {
    let evidence = &family.evidence;
    if evidence.is_partial {
        return Some(TakeoverObstacle::PartialEvidence);
    }
    if let Some(refusal) = family.refusals.first() {
        return Some(TakeoverObstacle::Refused(refusal.clone()));
    }
    if let Some(driver) = family.claiming_drivers.iter().flatten().next() {
        next.needs_claims = true;
        return Some(TakeoverObstacle::VendorClaims(driver.clone()));
    }
    // From the moment when the vendor's plugin starts to leave, its count is stale.
    next.needs_taint |= evidence.is_leaving() && view.doubt.is_none();
    if let Some(sign) = evidence.presence() {
        return Some(TakeoverObstacle::VendorPresent(sign));
    }
    if let Some(doubt) = &view.doubt {
        return Some(TakeoverObstacle::HoldersInDoubt(doubt.clone()));
    }
    if record.vendor_dra_driver_seen && family.claiming_drivers.is_none() {
        next.needs_claims = true;
        return Some(TakeoverObstacle::ClaimsNotListed);
    }
    None
}

/// Starts the family's devices on the device plugin API, where the vendor's pods may hold them, and
/// makes the vendor's resources ours.
fn take_over(stored: &mut Stored, family: &FamilyView) {
    stored.moving = true;
    stored.device_apis.retain(|device, _| !is_of_family(device, family.name));
    devices::pin_apis(stored, family, Mode::DevicePlugin);
    stored.listed.extend(family.evidence.resources.keys().cloned());
}

/// Returns whether a hand-back can end.
///
/// It normally waits until the Node's status counts none of our resources. It does not if the
/// vendor's plugin is near: our endpoints must close before that one's opens, or the kubelet drops
/// its connection too.
fn can_let_go(stored: &Stored, family: &FamilyView, view: &View) -> bool {
    let is_off_dra = |device: &String| stored.device_apis.get(device) != Some(&Mode::Dra);
    let mut listed = family.resources.intersection(&stored.listed);
    !family.has_claims
        && !family.has_services
        && family.devices.iter().all(|device| is_off_dra(&device.name))
        && (family.evidence.presence().is_some()
            || !listed.any(|resource| view.is_allocatable(resource)))
}

fn status(family: &FamilyView, record: FamilyRecord, situation: Situation) -> FamilyStatus {
    let label = format!("{TAKEOVER_LABEL}{}", family.name);
    let (state, message) = match situation {
        Situation::Served => (FamilyState::Served, String::new()),
        Situation::LeftToVendor(sign) => (
            FamilyState::LeftToVendor,
            format!("not offered: {sign}; to take over, label the node {label}=true"),
        ),
        Situation::TakingOver(obstacle) => (FamilyState::TakingOver, obstacle.to_string()),
        Situation::HandingBack if family.has_services && !family.has_claims => (
            FamilyState::HandingBack,
            "waiting for the end of the pods whose compute a daemon of ours limits".into(),
        ),
        Situation::HandingBack => {
            (FamilyState::HandingBack, "waiting until no claim of ours is allocated here".into())
        }
        Situation::Fenced(sign) => (
            FamilyState::Fenced,
            format!(
                "{sign}, and would give out devices that we serve. The node is tainted until it \
                 has gone. To hand the node back instead, remove the label {label}, end the claims \
                 here, and then restart the vendor's plugin"
            ),
        ),
    };
    let dra_drivers =
        family.evidence.dra_drivers.iter().chain(family.claiming_drivers.iter().flatten());
    let refusals = family.refusals.iter().filter(|_| record.role == Role::Off);
    let resources = family.devices.iter().filter_map(|device| device.resource.as_ref());
    FamilyStatus {
        name: family.name.into(),
        state,
        message,
        takeover: family.has_takeover_label,
        rival_seen: record.vendor_seen,
        daemon_sets: family.evidence.daemon_sets.clone(),
        dra_drivers: BTreeSet::from_iter(dra_drivers).into_iter().cloned().collect(),
        refusals: refusals.map(ToString::to_string).collect(),
        resources: BTreeSet::from_iter(resources).into_iter().cloned().collect(),
        unserved_resources: Default::default(),
    }
}
