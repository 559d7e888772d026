//! GDRCopy and GPUDirect Storage, whose device nodes belong to kernel modules of their own, and
//! what NVIDIA's own software gives of these and of RDMA.

use std::collections::BTreeMap;

use polydra_model::host::entry_names;
use polydra_model::{Admission, ClaimSetting, ClaimSettings, DeviceNode, Edits, Host, HostError};

use super::install::Install;

pub const GDRCOPY: ClaimSetting = ClaimSetting {
    name: "gdrcopy",
    values: &["true", "false"],
    is_device_wide: false,
    is_for_admins: true,
};
pub const STORAGE: ClaimSetting = ClaimSetting { name: "gds", ..GDRCOPY };

/// Whether a node gives each feature to every container. A feature that its config does not mention
/// is absent.
pub type NodeChoices = BTreeMap<&'static str, bool>;

struct Feature {
    /// Its setting's name, which is also NVIDIA's name for it.
    name: &'static str,
    module: &'static str,
    /// The name of its one device node, or what comes before the number of each.
    nodes: &'static str,
    /// The paths that are mounted if they exist.
    files: &'static [&'static str],
}

const FEATURES: [Feature; 2] = [
    Feature { name: GDRCOPY.name, module: "gdrdrv", nodes: "gdrdrv", files: &[] },
    Feature {
        name: STORAGE.name,
        module: "nvidia_fs",
        nodes: "nvidia-fs",
        files: &["/run/udev", "/etc/cufile.json"],
    },
];

impl Feature {
    /// A driver's container may have the nodes in its own `/dev`.
    fn nodes(&self, host: &Host, install: &Install) -> Vec<DeviceNode> {
        let in_root = |root| {
            let dev = host.resolve_under(root, "/dev".as_ref()).ok()?;
            let names = entry_names(&host.path(dev)).into_iter();
            let names = names.filter(|name| name.starts_with(self.nodes));
            let nodes = Vec::from_iter(names.flat_map(|name| DeviceNode::find(host, root, &name)));
            (!nodes.is_empty()).then_some(nodes)
        };
        in_root(&install.root).or_else(|| in_root("/".as_ref())).unwrap_or_default()
    }

    fn missing(&self) -> String {
        let Self { name, module, nodes, .. } = self;
        format!("the setting {name} needs /dev/{nodes}*; load the kernel module {module}")
    }
}

/// What a container gets. A class's setting wins over the node's, and must be met. The node's is
/// met where it can be, since one config may serve nodes with and without the module.
pub fn edits(
    host: &Host,
    install: impl Fn() -> Result<Install, HostError>,
    of_node: &NodeChoices,
    of_class: &ClaimSettings,
) -> Result<Edits, HostError> {
    let mut edits = Edits::default();
    for feature in &FEATURES {
        let asked = of_class.get(feature.name).map(|value| value == "true");
        if asked.or(of_node.get(feature.name).copied()) != Some(true) {
            continue;
        }
        let install = install()?;
        let nodes = feature.nodes(host, &install);
        if nodes.is_empty() {
            if asked.is_some() {
                return Err(HostError::new(feature.missing()));
            }
            continue;
        }
        edits.nodes.extend(nodes);
        let source = |path: &str| host.resolve(path).ok().or_else(|| install.locate(host, path));
        let mounts = feature.files.iter().filter_map(|path| Some((path.into(), source(path)?)));
        edits.files.mounts.extend(mounts);
    }
    Ok(edits)
}

/// A problem for each feature that the node's config turns on, and that the host lacks.
pub fn problems(host: &Host, install: &Install, of_node: &NodeChoices) -> Vec<String> {
    let wanted = FEATURES.iter().filter(|feature| of_node.get(feature.name) == Some(&true));
    let missing = wanted.filter(|feature| feature.nodes(host, install).is_empty());
    missing.map(Feature::missing).collect()
}

/// Something that this host has, that NVIDIA's software can give, and that no setting speaks of.
pub struct Unsettled {
    /// NVIDIA's name for it.
    name: &'static str,
    remedy: String,
}

/// Some versions of NVIDIA's plugin ask for every feature by default, so a request alone does not
/// show that containers get anything.
pub fn unsettled(
    host: &Host,
    install: &Install,
    of_node: &NodeChoices,
    has_settled_rdma: bool,
) -> Vec<Unsettled> {
    let open = FEATURES.iter().filter(|feature| !of_node.contains_key(feature.name));
    let present = open.filter(|feature| !feature.nodes(host, install).is_empty());
    let mut all = Vec::from_iter(present.map(|&Feature { name, .. }| {
        let remedy = format!("set settings.nvidia.{name} to true, or to false to do without");
        Unsettled { name, remedy }
    }));
    let is_verbs = |name: &String| name.starts_with("uverbs");
    if !has_settled_rdma && entry_names(&host.path("/dev/infiniband")).iter().any(is_verbs) {
        let remedy = "set serveRdma to always, or to false if pods are to get their NICs from \
                      another driver";
        all.push(Unsettled { name: "mofed", remedy: remedy.into() });
    }
    all
}

/// Says what a takeover would take away from this container, or from those that this pod of the
/// plugin would admit.
pub fn refuse_takeover(unsettled: &[Unsettled], admission: &Admission) -> Option<String> {
    let Admission { env, cdi_devices, .. } = admission;
    let has = |variable: String, value: &str| {
        (env.get(&variable)? == value).then(|| format!("{variable}={value}"))
    };
    let of_feature = |Unsettled { name, remedy }: &Unsettled| {
        let (word, kind) = (name.to_uppercase(), format!("nvidia.com/{name}="));
        let sign = (has(format!("NVIDIA_{word}"), "enabled"))
            .or_else(|| has(format!("{word}_ENABLED"), "true"))
            .or_else(|| cdi_devices.iter().find(|device| device.contains(&kind)).cloned())?;
        Some(format!(
            "NVIDIA's software gives containers more device nodes ({sign}), and we would not; in \
             the node config, {remedy}"
        ))
    };
    let of_channels = || {
        let variable = env.get("NVIDIA_IMEX_CHANNELS").filter(|channels| !channels.is_empty());
        variable
            .or(cdi_devices.iter().find(|device| device.contains("nvidia.com/imex-channel=")))?;
        let message = "a pod has an IMEX channel from NVIDIA's plugin, and Polydra gives one only \
                       to a job that asks for a class; move the job to a class, or to NVIDIA's \
                       ComputeDomains";
        Some(message.to_owned())
    };
    unsettled.iter().find_map(of_feature).or_else(of_channels)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_takeover_is_refused_on_any_sign_of_a_feature_that_is_unsettled() {
        let unsettled = [Unsettled { name: "gds", remedy: String::new() }];
        let with_variable = |name: &str, value: &str| Admission {
            env: [(name.into(), value.into())].into(),
            ..Admission::default()
        };
        let with_device = |name: &str| Admission {
            cdi_devices: vec![format!("k8s.device-plugin.nvidia.com/{name}")],
            ..Admission::default()
        };
        for (admission, is_refused) in [
            (with_variable("NVIDIA_GDS", "enabled"), true),
            (with_variable("GDS_ENABLED", "true"), true),
            (with_device("gds=all"), true),
            (with_variable("NVIDIA_IMEX_CHANNELS", "0"), true),
            (with_device("imex-channel=0"), true),
            (with_variable("NVIDIA_GDS", "disabled"), false),
            (with_variable("NVIDIA_GDRCOPY", "enabled"), false),
            (with_device("gpu=0"), false),
        ] {
            assert_eq!(
                refuse_takeover(&unsettled, &admission).is_some(),
                is_refused,
                "{admission:?}"
            );
        }
    }
}
