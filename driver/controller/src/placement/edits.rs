//! The claims and the patches that carry out a decision for one pod.
//!
//! Every patch first tests what the decision rested on. One that arrives late, from this leader or
//! from an earlier one, then fails and changes nothing.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Toleration};
use polydra_api::classes::{Check, Implementation, Spec, Stage, Variant};
use polydra_api::placement::{Claim, GATE, PLACED, Placement, Wiring};
use polydra_families::conversion::AnySet;
use polydra_kubernetes::names::{digest, to_label};
use polydra_kubernetes::{ApiVersion, PodReference};
use polydra_model::DRIVER;
use serde_json::{Value, json};

use super::channels::Need;
use super::demand::Demand;
use super::nodes::HOSTNAME_LABEL;
use super::plan::Wanted;
use super::sets::wiring;
use super::survey::Offer;

/// The writes for one pod, in their order.
pub struct PodEdits {
    pub pod: PodReference,
    /// The claims from an earlier decision, which must go.
    pub stale_claims: Vec<String>,
    /// Each ResourceClaim to create, after its name.
    pub claims: Vec<(String, Value)>,
    /// The patch of the status that names none of our claims.
    pub without_claims: Vec<Value>,
    /// The patch of the status that names the new claims.
    pub with_claims: Vec<Value>,
    /// The patch of the spec, if it needs one. For a pod that is placed, it lifts the gate.
    pub spec: Vec<Value>,
}

pub struct Editor<'a> {
    pub version: ApiVersion,
    pub class: &'a Spec,
    pub pod: &'a PodReference,
    pub demand: &'a Demand,
    /// The channel that the claims are to carry. Its number is chosen only as they are created.
    pub channel: Option<&'a Need>,
}

impl Editor<'_> {
    /// Sends the pod to its job's hardware. `peer_variables` are those that tell it of its peers.
    pub fn place(
        &self,
        offer: &Offer,
        placement: &Placement,
        peer_variables: BTreeMap<String, String>,
    ) -> PodEdits {
        let implementation = self.class.implementation(&offer.hardware.implementation);
        let mut narrowing = self.selectors(offer, placement.fabric.clone());
        // The claim names the class's own DeviceClass, so that one quota covers all of the class.
        // Only a selector then tells two implementations of one model apart. The API server
        // compiles the selectors of every claim, so a claim has none that it does not need.
        let may_have_model = |listed: &&Implementation| {
            listed.model.as_ref().is_none_or(|model| *model == offer.hardware.model)
        };
        let is_ambiguous = self.class.implementations.iter().filter(may_have_model).count() > 1;
        if let Some(implementation) = implementation.filter(|_| is_ambiguous) {
            let variant = Variant::Implementation(&implementation.name);
            narrowing.extend(self.class.rules().selectors(variant).pop());
        }
        let mut env = implementation.map(|found| found.env.clone()).unwrap_or_default();
        env.extend(peer_variables);
        env.retain(|name, _| !self.demand.own_variables.contains(name));
        let (mut edits, statuses) = self.with_claims(Some(offer), &narrowing, &env);
        edits.spec = self.while_gated();
        edits.spec.push(operation("test", "/status/resourceClaimStatuses", statuses));
        for image in &self.demand.images {
            edits.spec.push(operation("test", &image.path, json!(image.current)));
            let chosen = image.on(&offer.sample).unwrap_or(&image.current);
            edits.spec.push(operation("replace", &image.path, json!(chosen)));
        }
        edits.spec.extend(self.tolerate(&offer.tolerations));
        edits.spec.extend(self.avoid(&offer.slow_nodes));
        let annotation = format!("/metadata/annotations/{}", PLACED.replace('/', "~1"));
        edits.spec.push(operation("add", &annotation, json!(placement).to_string().into()));
        edits.spec.push(json!({"op": "remove", "path": "/spec/schedulingGates"}));
        edits
    }

    /// Shows an autoscaler what the pod waits for. Autoscalers look only at pods that are marked
    /// as unschedulable, and learn from their claims which nodes would help. The gate stays, so the
    /// scheduler allocates nothing.
    pub fn signal(&self, wanted: &Wanted, message: &str) -> PodEdits {
        let (offer, narrowing, tolerations) = match wanted {
            Wanted::Nothing => return self.without_signal(),
            Wanted::AnyOfClass => {
                let listed = self.class.implementations.iter();
                (None, Vec::new(), Vec::from_iter(listed.flat_map(|listed| &listed.tolerations)))
            }
            Wanted::Nodes(offer, fabric) => (
                Some(&**offer),
                self.selectors(offer, fabric.clone()),
                Vec::from_iter(&offer.tolerations),
            ),
        };
        let (mut edits, _) = self.with_claims(offer, &narrowing, &BTreeMap::new());
        let added = self.tolerate(tolerations);
        if !added.is_empty() {
            edits.spec = [self.while_gated(), added].concat();
        }
        edits.with_claims.extend(self.condition("Unschedulable", message));
        edits
    }

    fn without_signal(&self) -> PodEdits {
        let (mut edits, _) = self.with_claims(None, &[], &BTreeMap::new());
        let claims = std::mem::take(&mut edits.claims);
        edits.stale_claims.extend(claims.into_iter().map(|(name, _)| name));
        let condition = self.condition("SchedulingGated", "it waits for placement");
        edits.with_claims = [edits.without_claims.clone(), condition].concat();
        edits
    }

    /// The operations that change what the pod's `PodScheduled` says of why it has no node.
    fn condition(&self, reason: &str, message: &str) -> Vec<Value> {
        let Some(index) = self.demand.scheduled_condition else { return Vec::new() };
        let path = |field| format!("/status/conditions/{index}/{field}");
        vec![
            operation("test", &path("type"), "PodScheduled".into()),
            operation("add", &path("reason"), reason.into()),
            operation("add", &path("message"), message.into()),
        ]
    }

    /// The edits that give the pod its claims, and its `resourceClaimStatuses` after them.
    fn with_claims(
        &self,
        offer: Option<&Offer>,
        narrowing: &[String],
        env: &BTreeMap<String, String>,
    ) -> (PodEdits, Value) {
        let (mut claims, mut ours) = (Vec::new(), Vec::new());
        for (name_in_pod, request) in &self.demand.shape.requests {
            let mut request = request.clone();
            let named = self.demand.shape.implementation();
            let canary = named.and_then(|name| self.class.implementation(name));
            let canary = canary.filter(|named| named.stage == Stage::Canary);
            request.limits.implementation = canary.map(|canary| canary.name.clone());
            let usual = offer.and_then(|offer| offer.wiring);
            let any_set = AnySet::of(request.count);
            let claim = Claim {
                request: &request,
                wiring: wiring(&request, usual.unwrap_or(Wiring::Island)),
                is_whole_node: false,
                any_set: match offer {
                    Some(offer) => any_set.cel_for(&offer.hardware.runtime),
                    None => Some(any_set.cel()),
                },
                narrowing: narrowing.into(),
            };
            let mut devices = claim.devices(self.version);
            if !env.is_empty() {
                let parameters = json!({
                    "apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "env": env,
                });
                // The last config is the one whose variables count.
                if let Value::Array(configs) = devices.entry("config").or_insert(json!([])) {
                    configs.push(json!({"opaque": {"driver": DRIVER, "parameters": parameters}}));
                }
            }
            let (name, object) = self.claim_object(name_in_pod, devices.into());
            ours.push((name_in_pod.clone(), name.clone()));
            claims.push((name, object));
        }
        let (earlier, others): (Vec<_>, Vec<_>) = (self.demand.made_claims.iter().cloned())
            .partition(|(made, _)| ours.iter().any(|(name_in_pod, _)| name_in_pod == made));
        let stale = earlier.into_iter().filter(|made| !ours.contains(made)).map(|(_, name)| name);
        let statuses = |claims: &[(String, String)]| {
            let status = |(name, claim): &_| json!({"name": name, "resourceClaimName": claim});
            Value::from_iter(claims.iter().map(status))
        };
        let set = |statuses| {
            let set = operation("add", "/status/resourceClaimStatuses", statuses);
            [self.while_gated(), vec![set]].concat()
        };
        let all = statuses(&[&others[..], &ours].concat());
        let edits = PodEdits {
            pod: self.pod.clone(),
            stale_claims: stale.collect(),
            claims,
            without_claims: set(statuses(&others)),
            with_claims: set(all.clone()),
            spec: Vec::new(),
        };
        (edits, all)
    }

    /// A claim like one that Kubernetes makes from a template, so that Kubernetes deletes it when
    /// the pod ends. Its name has a digest of its content, so creating it twice is harmless.
    fn claim_object(&self, name_in_pod: &str, devices: Value) -> (String, Value) {
        let PodReference { name: pod, uid, .. } = self.pod;
        let channel = self.channel.map(|need| format!(" {}", need.job)).unwrap_or_default();
        let hash = digest(&format!("{uid} {name_in_pod} {devices}{channel}"), 6);
        let name = format!("{}-{hash}", to_label(&format!("{pod}-{name_in_pod}"), 50));
        let owner =
            json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid, "controller": true});
        let object = json!({
            "apiVersion": self.version.with_group(),
            "kind": "ResourceClaim",
            "metadata": {
                "name": name,
                "labels": {GATE: uid},
                "annotations": {"resource.kubernetes.io/pod-claim-name": name_in_pod},
                "ownerReferences": [owner],
            },
            "spec": {"devices": devices},
        });
        (name, object)
    }

    /// The operations that add those of these tolerations which the pod lacks.
    fn tolerate<'t>(&self, wanted: impl IntoIterator<Item = &'t Toleration>) -> Vec<Value> {
        let existing = self.demand.shape.constraints.tolerations.as_deref().unwrap_or_default();
        let (mut all, mut operations) = (Vec::from(existing), Vec::new());
        for toleration in wanted {
            if all.is_empty() {
                operations.push(operation("add", "/spec/tolerations", json!([])));
            }
            if !all.contains(toleration) {
                operations.push(operation("add", "/spec/tolerations/-", json!(toleration)));
                all.push(toleration.clone());
            }
        }
        operations
    }

    /// The operations that keep the pod off the nodes with these host names.
    fn avoid(&self, hosts: &[String]) -> Vec<Value> {
        if hosts.is_empty() {
            return Vec::new();
        }
        let mut affinity = self.demand.affinity.as_deref().cloned().unwrap_or_default();
        let of_nodes = affinity.node_affinity.get_or_insert_default();
        let required = &mut of_nodes.required_during_scheduling_ignored_during_execution;
        let terms = &mut required.get_or_insert_default().node_selector_terms;
        if terms.is_empty() {
            terms.push(NodeSelectorTerm::default());
        }
        for term in terms {
            term.match_expressions.get_or_insert_default().push(NodeSelectorRequirement {
                key: HOSTNAME_LABEL.into(),
                operator: "NotIn".into(),
                values: Some(hosts.into()),
            });
        }
        // The API server refuses this if it would undo a requirement that was added meanwhile.
        vec![operation("add", "/spec/affinity", json!(affinity))]
    }

    /// Selects the offer's hardware. It leaves out what the class's DeviceClass requires anyway.
    fn selectors(&self, offer: &Offer, fabric: Option<String>) -> Vec<String> {
        let (rules, fabric) = (self.class.rules(), fabric.map(|name| Check::Is("fabric", name)));
        let checks = offer.hardware.checks().into_iter().chain(fabric);
        let needed = checks.filter(|check| !rules.requires(check));
        vec![Vec::from_iter(needed.map(|check| check.cel())).join(" &&\n")]
    }

    fn while_gated(&self) -> Vec<Value> {
        vec![
            operation("test", "/metadata/uid", json!(self.pod.uid)),
            operation("test", "/spec/schedulingGates", json!([{"name": GATE}])),
        ]
    }
}

fn operation(op: &str, path: &str, value: Value) -> Value {
    json!({"op": op, "path": path, "value": value})
}
