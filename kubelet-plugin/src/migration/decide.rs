//! The next state, from the stored one and a view of the node, with no I/O.
//!
//! ```text
//!        no rival ever, or the label and no rival now
//!   Off ───────────────────────────────────────────► Serving
//!    ▲                                                 │ ▲ the label
//!    └──── no claim is allocated ──── Releasing ◄──────┘ │
//!                                         └──────────────┘
//! ```

use std::collections::BTreeSet;

use polydra_api::node_status::{FamilyState, FamilyStatus, Mode, TAKEOVER_LABEL};

use super::rivals::Signs;
use super::view::{FamilyView, View};
use crate::state::serving::{FamilyRecord, Role, Stored};

#[derive(Debug)]
pub struct Decision {
    pub stored: Stored,
    pub needs_taint: bool,
    pub families: Vec<FamilyStatus>,
    pub endpoints: BTreeSet<String>,
    /// Whether a rival may hold a name that must be ours.
    pub must_retake: bool,
    /// Whether a takeover waits only to hear of a DRA driver's claims.
    pub needs_claims: bool,
}

pub fn decide(before: &Stored, view: &View) -> Decision {
    let mut next = Decision {
        stored: before.clone(),
        needs_taint: false,
        families: Vec::new(),
        endpoints: BTreeSet::new(),
        must_retake: false,
        needs_claims: false,
    };
    // A device's side is pinned before the mode can change under it.
    for family in view.families.iter().filter(|own| before.is_ours(own.name)) {
        next.pin_sides(family, before.mode);
    }
    if view.wanted_mode != before.mode && view.is_complete {
        let serves_any = view.families.iter().any(|family| before.is_ours(family.name));
        // With a witness silent, the plugin's devices would be withdrawn and never move.
        let can_follow = before.mode == Mode::Dra || view.doubt.is_none();
        if !serves_any || (can_follow && next.begin_move(view)) {
            next.stored.mode = view.wanted_mode;
        }
    }
    for family in &view.families {
        next.decide_family(family, view);
    }
    // The view's counts are those of the state before.
    let is_quiet = view.is_complete && !next.needs_taint && next.stored == *before;
    let is_registered = next.endpoints.is_subset(&view.registered);
    if is_quiet && is_registered && view.families.iter().all(|family| next.is_settled(family, view))
    {
        next.stored.moving = false;
    }
    next.needs_taint |= next.stored.moving;
    next
}

impl Decision {
    fn pin_sides(&mut self, family: &FamilyView, side: Mode) {
        for device in family.devices.iter().filter(|device| !device.is_gone) {
            self.stored.device_apis.entry(device.name.clone()).or_insert(side);
        }
    }

    /// Asks for the taint, and returns whether counts may change now.
    fn begin_move(&mut self, view: &View) -> bool {
        self.needs_taint = true;
        self.stored.moving |= view.is_fenced_off;
        view.is_fenced_off
    }

    fn decide_family(&mut self, family: &FamilyView, view: &View) {
        let known = self.stored.families.get(family.name).copied();
        let signs = &family.signs;
        if known.is_none() && signs.is_partial {
            return;
        }
        let mut record = known.unwrap_or_default();
        let presence = signs.presence();
        record.vendor_seen |= presence.is_some() || !signs.resources.is_empty();
        record.vendor_dra_driver_seen |= !signs.dra_drivers.is_empty();
        let may_serve = family.has_takeover_label || !record.vendor_seen;
        let label = format!("{TAKEOVER_LABEL}{}", family.name);

        let mut waits_for = None;
        match record.role {
            // Claims that an earlier release prepared must not be abandoned.
            Role::Off if known.is_none() && (!record.vendor_seen || family.has_claims) => {
                record.role = Role::Serving;
                self.pin_sides(family, self.stored.mode);
            }
            Role::Off if family.has_takeover_label => {
                waits_for = self.obstacle(family, signs, record, view);
                if waits_for.is_none() {
                    (record.role, self.stored.moving) = (Role::Serving, true);
                    self.stored
                        .device_apis
                        .retain(|name, _| !polydra_model::is_of_family(name, family.name));
                    self.pin_sides(family, Mode::DevicePlugin);
                    self.stored.listed.extend(signs.resources.keys().cloned());
                }
            }
            Role::Serving if !may_serve => {
                // A rival that is on its way does not wait for the scheduler.
                if self.begin_move(view) || presence.is_some() {
                    (record.role, self.stored.moving) = (Role::Releasing, true);
                }
            }
            Role::Releasing if may_serve => {
                (record.role, self.stored.moving) = (Role::Serving, true)
            }
            Role::Off | Role::Serving | Role::Releasing => {}
        }
        self.stored.families.insert(family.name.into(), record);
        self.move_released(family, view);
        if record.role == Role::Releasing && self.can_let_go(family, view, presence.is_some()) {
            (record.role, self.stored.moving) = (Role::Off, true);
            self.stored.families.insert(family.name.into(), record);
        }

        let unconfirmed = (family.was_fenced && signs.is_partial).then(|| {
            "a vendor's driver may still be here, since the cluster cannot be asked".into()
        });
        let rival = presence.or_else(|| signs.registration()).or(unconfirmed);
        let is_just_taken = known.is_some_and(|known| known.role == Role::Off);
        let is_fenced = record.role != Role::Off && rival.is_some() && !is_just_taken;
        // Taking the name from a rival that is about to get it anyway would only cut it off.
        let retakes = is_fenced && (record.role == Role::Serving && may_serve || family.has_claims);
        self.needs_taint |= is_fenced;
        self.stored.moving |= is_fenced;
        self.must_retake |= retakes;
        self.list_resources(family, record.role, signs, view, retakes);

        let rival = rival.unwrap_or_else(|| "a vendor's driver has been seen here".into());
        let (state, message) = match (record.role, waits_for) {
            _ if is_fenced => (
                FamilyState::Fenced,
                format!(
                    "{rival}, and would give out devices that we serve. The node is tainted until \
                     it has gone. To hand the node back instead, remove the label {label}, end \
                     the claims here, and then restart the vendor's plugin"
                ),
            ),
            (Role::Serving, _) => (FamilyState::Served, String::new()),
            (Role::Releasing, _) => (
                FamilyState::HandingBack,
                "waiting until no claim of ours is allocated here".into(),
            ),
            (Role::Off, Some(obstacle)) => (FamilyState::TakingOver, obstacle),
            (Role::Off, None) => (
                FamilyState::LeftToVendor,
                format!("not offered: {rival}; to take over, label the node {label}=true"),
            ),
        };
        let claiming = family.claiming_drivers.iter().flatten();
        let resources = family.devices.iter().filter_map(|device| device.resource.clone());
        self.families.push(FamilyStatus {
            name: family.name.into(),
            state,
            message,
            takeover: family.has_takeover_label,
            rival_seen: record.vendor_seen,
            daemon_sets: signs.daemon_sets.clone(),
            dra_drivers: Vec::from_iter(BTreeSet::from_iter(
                signs.dra_drivers.iter().chain(claiming).cloned(),
            )),
            refusals: if record.role == Role::Off { family.refusals.clone() } else { Vec::new() },
            resources: Vec::from_iter(BTreeSet::from_iter(resources)),
            unserved_resources: Default::default(),
        });
    }

    /// What a takeover waits for.
    fn obstacle(
        &mut self,
        family: &FamilyView,
        signs: &Signs,
        record: FamilyRecord,
        view: &View,
    ) -> Option<String> {
        if signs.is_partial {
            return Some("cannot ask the cluster what else runs here".into());
        }
        if let Some(refusal) = family.refusals.first() {
            return Some(refusal.clone());
        }
        if let Some(driver) = family.claiming_drivers.iter().flatten().next() {
            self.needs_claims = true;
            return Some(format!("the DRA driver {driver} has claims allocated here"));
        }
        // From when the vendor's plugin starts to leave, the count that it left is stale.
        self.needs_taint |= signs.daemon_sets.is_empty()
            && signs.dra_drivers.is_empty()
            && (signs.sockets.is_empty() || !signs.pods.is_empty())
            && signs.pods.iter().all(|(_, will_leave)| *will_leave)
            && view.doubt.is_none();
        signs.presence().or(view.doubt.clone()).or_else(|| {
            let is_unasked = record.vendor_dra_driver_seen && family.claiming_drivers.is_none();
            self.needs_claims |= is_unasked;
            is_unasked.then(|| "asking whether the vendor's DRA driver has claims here".into())
        })
    }

    fn move_released(&mut self, family: &FamilyView, view: &View) {
        let target = self.stored.target_api(family.name);
        for device in family.devices.iter().filter(|device| device.is_released) {
            let is_free = match target {
                Mode::Dra => !device.is_admitted && view.doubt.is_none(),
                Mode::DevicePlugin => !device.is_claimed,
            };
            if is_free && device.is_gone {
                self.stored.device_apis.remove(&device.name);
            } else if let Some(side) =
                self.stored.device_apis.get_mut(&device.name).filter(|_| is_free)
            {
                *side = target;
            }
        }
    }

    /// Our endpoints must close before the rival's opens, or the kubelet drops that too.
    fn can_let_go(&self, family: &FamilyView, view: &View, is_rival_near: bool) -> bool {
        let is_off_dra = |name| self.stored.device_apis.get(name) != Some(&Mode::Dra);
        let is_drained = |resource| view.allocatable.get(resource).is_none_or(|count| *count == 0);
        !family.has_claims
            && family.devices.iter().all(|device| is_off_dra(&device.name))
            && (is_rival_near || family.resources.intersection(&self.stored.listed).all(is_drained))
    }

    fn list_resources(
        &mut self,
        family: &FamilyView,
        role: Role,
        signs: &Signs,
        view: &View,
        retakes: bool,
    ) {
        for resource in &family.resources {
            let on_plugin = |name| self.stored.device_apis.get(name) == Some(&Mode::DevicePlugin);
            let mut own =
                family.devices.iter().filter(|device| device.resource.as_ref() == Some(resource));
            // A rival's socket shows before its resource does.
            let wants_name = (role == Role::Serving && self.stored.mode == Mode::DevicePlugin)
                || (retakes && !signs.sockets.is_empty());
            let was_listed = self.stored.listed.contains(resource);
            let is_needed = family.assigned.contains(resource)
                || (retakes && view.allocatable.contains_key(resource))
                || own.any(|device| wants_name || (was_listed && on_plugin(&device.name)));
            let is_counted = view.allocatable.get(resource).is_some_and(|count| *count > 0)
                || view.healthy.get(resource).is_some_and(|count| *count > 0);
            let is_listed = match role {
                // Until the rival has registered, the kubelet refuses pods that come on our count.
                Role::Off => {
                    let is_rival_here = !signs.sockets.is_empty() || !signs.pods.is_empty();
                    was_listed
                        && is_counted
                        && (!is_rival_here || view.lately_listed.contains(resource))
                }
                // A kubelet that restarts reports a leftover capacity as allocatable for a moment,
                // which would pass for a rival's count. So the endpoint stays to list nothing first.
                _ => {
                    let is_shown = is_counted || view.with_capacity.contains(resource);
                    is_needed || (was_listed && (is_shown || view.doubt.is_some()))
                }
            };
            if !is_listed {
                self.stored.listed.remove(resource);
            } else if role != Role::Off {
                self.stored.listed.insert(resource.clone());
                self.stored.ever_listed.insert(resource.clone());
                self.endpoints.insert(resource.clone());
            }
        }
    }

    /// Whether every free device has moved, and the scheduler has the right counts.
    fn is_settled(&self, family: &FamilyView, view: &View) -> bool {
        let target = self.stored.target_api(family.name);
        let is_placed =
            |device: &super::view::DeviceView| match self.stored.device_apis.get(&device.name) {
                Some(Mode::Dra) if target != Mode::Dra => device.is_claimed,
                Some(Mode::DevicePlugin) if target != Mode::DevicePlugin => {
                    device.is_admitted || view.doubt.is_some()
                }
                _ => true,
            };
        // After a restart, the stored taint is all that is left of a fence.
        let is_clear = !family.signs.is_partial && family.devices.iter().all(is_placed);
        (!self.stored.is_ours(family.name) || is_clear)
            && family
                .resources
                .intersection(&self.stored.listed)
                .all(|own| view.count_is_current(own))
    }
}
