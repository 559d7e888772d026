//! What a pod can ask for, and how it is written.

use polydra_e2e::GPU;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::hosts::{FUNCTIONS, Host, SHARES, Use};

/// Tells the observer a process's pod, and what that asked for.
pub const VARIABLE: &str = "CHAOS";

/// The AcceleratorClass of the whole AMD GPUs, whose DeviceClass the controller generates.
pub const CLASS: &str = "chaos";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ask {
    Whole,
    Shares(usize),
    /// One share of the GPU under MPS.
    MpsShare,
    /// A MIG instance of this profile.
    Part(String),
    /// All of the GPU that parts are made of.
    Unsplit,
    /// Every GPU and share of the node, except those under MPS.
    Everything,
    /// This many AMD GPUs, through the class.
    Class(usize),
    /// A partition of this compute mode, made on demand.
    AmdPart(String),
    /// All of the AMD GPU that parts are made of.
    AmdUnsplit,
    /// One virtual function of the Intel GPU.
    Function,
    /// All of the Neuron chip.
    Chip,
    /// One of that chip's two cores.
    Core,
    /// This many of NVIDIA's extended resource, and no claim.
    Old(usize),
    /// This many of AMD's extended resource, and no claim.
    OldAmd(usize),
    /// One of Neuron's extended resource, and no claim.
    OldChip,
}

impl Ask {
    pub fn is_claim(&self) -> bool {
        !matches!(self, Self::Old(_) | Self::OldAmd(_) | Self::OldChip)
    }

    pub fn name(&self) -> String {
        format!("{self:?}").to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect()
    }
}

fn request(usage: Use, partition: &str, count: usize) -> Value {
    let model = match usage {
        Use::Whole => "a100",
        Use::Shared => "l4",
        Use::Split => "h100",
        Use::Mps => "l40s",
    };
    of_model(model, partition, count)
}

fn of_model(model: &str, partition: &str, count: usize) -> Value {
    let expression = format!(
        "cel.bind(a, device.attributes['polydra.dev'], a.model == '{model}' && a.partition == \
         '{partition}')"
    );
    json!({"name": model, "exactly": {
        "deviceClassName": "accelerator.polydra.dev", "count": count,
        "selectors": [{"cel": {"expression": expression}}],
    }})
}

fn of_class(count: usize) -> Value {
    json!({"name": "class", "exactly": {"deviceClassName": CLASS, "count": count}})
}

fn of_other_vendors(host: &Host) -> Vec<Value> {
    let functions = of_model("b60", "vf", FUNCTIONS.into());
    let (unsplit, chip) = (of_model("mi325x", "", 1), of_model("inferentia2", "", 1));
    let all = vec![of_class(host.amd_buses.len()), unsplit, functions, chip];
    if host.has_other_vendors() { all } else { Vec::new() }
}

fn template_name(host: &Host, ask: &Ask) -> String {
    format!("{}-{}", host.name, ask.name())
}

pub fn template(host: &Host, ask: &Ask) -> Option<Value> {
    let requests = match ask {
        Ask::Old(_) | Ask::OldAmd(_) | Ask::OldChip => return None,
        Ask::Class(count) => vec![of_class(*count)],
        Ask::Chip => vec![of_model("inferentia2", "", 1)],
        Ask::Core => vec![of_model("inferentia2", "core", 1)],
        Ask::AmdPart(mode) => vec![of_model("mi325x", &format!("{mode}-nps1"), 1)],
        Ask::AmdUnsplit => vec![of_model("mi325x", "", 1)],
        Ask::Function => vec![of_model("b60", "vf", 1)],
        Ask::Whole => vec![request(Use::Whole, "", 1)],
        Ask::Shares(count) => vec![request(Use::Shared, "", *count)],
        Ask::MpsShare => vec![request(Use::Mps, "", 1)],
        Ask::Part(profile) => vec![request(Use::Split, profile, 1)],
        Ask::Unsplit => vec![request(Use::Split, "", 1)],
        Ask::Everything => [(Use::Whole, 1), (Use::Shared, SHARES), (Use::Split, 1)]
            .into_iter()
            .filter(|(usage, _)| host.count(*usage) > 0)
            .map(|(usage, each)| request(usage, "", each * host.count(usage)))
            .chain(of_other_vendors(host))
            .collect(),
    };
    let spec = json!({"spec": {"devices": {"requests": requests}}});
    Some(json!({"metadata": {"name": template_name(host, ask)}, "spec": spec}))
}

/// Process 1 ignores SIGTERM, so a pod that is deleted by force keeps its devices for its whole
/// grace period.
pub fn pod(host: &Host, name: &str, ask: &Ask) -> Value {
    let (resources, claims) = match ask {
        Ask::Old(count) => (json!({"limits": {GPU: count}}), json!([])),
        Ask::OldAmd(count) => (json!({"limits": {"amd.com/gpu": count}}), json!([])),
        Ask::OldChip => (json!({"limits": {"aws.amazon.com/neuron": 1}}), json!([])),
        _ => (
            json!({"claims": [{"name": "gpus"}]}),
            json!([{"name": "gpus", "resourceClaimTemplateName": template_name(host, ask)}]),
        ),
    };
    json!({"metadata": {"name": name}, "spec": {
        "nodeSelector": {"kubernetes.io/hostname": host.name},
        "containers": [{
            "name": "main", "image": "polydra-shell:local", "resources": resources,
            "env": [{"name": VARIABLE, "value": json!([name, ask]).to_string()}],
        }],
        "resourceClaims": claims,
        "dnsPolicy": "Default",
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 20,
    }})
}
