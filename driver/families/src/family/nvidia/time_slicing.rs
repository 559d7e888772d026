//! What sharing a GPU changes: its resource name, the node's labels and a container's variables.

use std::collections::BTreeMap;

use polydra_model::{
    Device, Discovery, Labels, Limit, Problem, Replicated, Share, Sharing, SharingPolicy,
};

use super::mps;
use super::plugin_config::PluginConfig;
use crate::common::labels::{common, put};
use crate::common::listing;
use crate::common::sharing::FrameworkLimits;
use crate::family::cuda::vendor::GPU;

const RENAMED: &str = ".shared";
const SHARED_PRODUCT: &str = "-SHARED";
const TIME_SLICING: &str = "time-slicing";
const MPS: &str = "mps";

/// The device's resource before any renaming.
fn resource(device: &Device) -> Option<&str> {
    Some(device.listing.as_ref()?.resource.trim_end_matches(RENAMED))
}

pub fn default_policy(config: &PluginConfig, device: &Device) -> Option<SharingPolicy> {
    let replicas = config.replicas.get(resource(device)?).filter(|_| !is_refused(config, device));
    replicas.copied().map(SharingPolicy::ByShares)
}

/// Whether the config asks for MPS on a MIG instance, which it can under the `single` strategy.
fn is_refused(config: &PluginConfig, device: &Device) -> bool {
    let is_named = resource(device).is_some_and(|resource| config.replicas.contains_key(resource));
    config.uses_mps && device.parent.is_some() && is_named
}

pub fn on_shared(config: &PluginConfig, found: &mut Discovery) {
    let problem = |text| Problem::of_family(format!("settings.nvidia.devicePluginConfig: {text}"));
    found.problems.extend(config.ignored.iter().map(problem));

    if found.devices.iter().any(|device| is_refused(config, device)) {
        let refusal = format!("sharing.mps leaves MIG instances unshared: {}", mps::NOT_ON_MIG);
        found.problems.push(problem(&format!("{refusal}; use sharing.timeSlicing for them")));
    }

    let mut replicas = BTreeMap::<_, Vec<_>>::new();
    let is_renamed = |resource: &str| config.renames && config.replicas.contains_key(resource);
    for device in &mut found.devices {
        let Some(resource) = resource(device).map(str::to_owned) else { continue };
        let count = match device.sharing {
            Some(SharingPolicy::ByShares(count)) => count,
            Some(SharingPolicy::ByMemory) | None => 1,
        };
        if count > 1 && is_renamed(&resource) {
            device.listing = listing::of(&format!("{resource}{RENAMED}"), &device.id);
        }
        let strategy = if mps::divides(device) { MPS } else { TIME_SLICING };
        replicas.entry(resource).or_default().push((count, strategy));
    }
    for (resource, all) in
        replicas.iter().filter(|(_, all)| all.iter().any(|(count, _)| *count > 1))
    {
        relabel(&mut found.vendor_labels, resource, all, is_renamed(resource));
    }
}

/// Updates the labels of one shared resource. A fact on which its devices differ is left out.
fn relabel(labels: &mut Labels, resource: &str, devices: &[(u32, &str)], is_renamed: bool) {
    let (counts, strategies): (Vec<_>, Vec<_>) = devices.iter().copied().unzip();
    let are_all_shared = counts.iter().all(|count| *count > 1);
    let mut set = |name: &str, value: &dyn Fn(Option<String>) -> Option<String>| {
        let key = format!("{resource}.{name}");
        let value = value(labels.remove(&key));
        put(labels, key, value);
    };
    set("replicas", &|_| common(&counts).map(u32::to_string));
    set("sharing-strategy", &|_| {
        common(&strategies).filter(|_| are_all_shared).map(ToString::to_string)
    });
    if are_all_shared && !is_renamed {
        set("product", &|old| {
            Some(format!("{}{SHARED_PRODUCT}", old?.trim_end_matches(SHARED_PRODUCT)))
        });
    }
}

/// What GPU feature discovery says is shared.
pub fn labelled(labels: &Labels) -> Vec<Replicated> {
    let replicated = |(key, strategy): (&String, &String)| {
        let is_shared = [TIME_SLICING, MPS].contains(&strategy.as_str());
        let name = key.strip_suffix(".sharing-strategy").filter(|_| is_shared)?;
        let fact = |fact| labels.get(&format!("{name}.{fact}"));
        let product = fact("product").filter(|_| name.starts_with("nvidia.com/"))?;
        let suffix = if product.ends_with(SHARED_PRODUCT) { "" } else { RENAMED };
        Some(Replicated {
            resource: format!("{name}{suffix}"),
            replicas: fact("replicas")?.parse().ok()?,
            is_of_parts: product.contains("-MIG-"),
        })
    };
    labels.iter().filter_map(replicated).collect()
}

/// One line of YAML for the node config.
pub fn config_for(wanted: &[Replicated], uses_mps: bool) -> String {
    let entry = |replicated: &Replicated| {
        format!(
            "{{name: {}, replicas: {}}}",
            replicated.resource.trim_end_matches(RENAMED),
            replicated.replicas
        )
    };
    let entries = Vec::from_iter(wanted.iter().map(entry)).join(", ");
    let renames = wanted.iter().any(|replicated| replicated.resource.ends_with(RENAMED));
    let rename = if renames { "renameByDefault: true, " } else { "" };
    let strategy = match wanted.iter().find(|replicated| replicated.is_of_parts) {
        Some(replicated) if replicated.resource.starts_with(GPU) => "migStrategy: single, ",
        Some(_) => "migStrategy: mixed, ",
        None => "",
    };
    let section = if uses_mps { MPS } else { "timeSlicing" };
    format!(
        "settings: {{nvidia: {{{strategy}devicePluginConfig: {{sharing: {{{section}: \
         {{{rename}resources: [{entries}]}}}}}}}}}}"
    )
}

/// The frameworks' limits for a share that the driver does not limit.
///
/// A replica that NVIDIA's config asks for stands for no amount of memory, so the workloads that
/// were written for it get no limit. Under the driver's limit, CUDA reports the share as the GPU's
/// whole memory, so a framework's fraction would apply a second time.
pub fn share_env(
    config: &PluginConfig,
    device: &Device,
    share: &Share,
) -> BTreeMap<String, String> {
    let is_drop_in =
        default_policy(config, device).is_some_and(|policy| Some(policy) == device.sharing);
    if is_drop_in || share.limits.memory == Limit::Enforced {
        return BTreeMap::new();
    }
    FrameworkLimits.share_env(device, share)
}

#[cfg(test)]
mod tests {
    use super::super::plugin_config::MigStrategy;
    use super::super::vendor;
    use super::*;

    const MIG: &str = "nvidia.com/mig-1g.5gb";

    fn config(resource: &str, renames: bool) -> PluginConfig {
        PluginConfig { replicas: [(resource.into(), 4)].into(), renames, ..PluginConfig::default() }
    }

    /// Two GPUs and a MIG instance, of which a rule shares the first GPU or none.
    fn shared(config: &PluginConfig, rule: Option<SharingPolicy>) -> Discovery {
        let gpu = |id| Device::new("nvidia", id);
        let devices = vec![gpu("a"), gpu("b"), gpu("c").part("1g.5gb", "0")];
        let mut found = Discovery { devices, ..Discovery::default() };
        vendor::list(&mut found, MigStrategy::Mixed);
        for (resource, product) in [(GPU, "A100"), (MIG, "A100-MIG-1g.5gb")] {
            for (key, value) in
                [("product", product), ("replicas", "1"), ("sharing-strategy", "none")]
            {
                found.vendor_labels.insert(format!("{resource}.{key}"), value.into());
            }
        }
        for device in &mut found.devices {
            device.sharing = rule.filter(|_| device.id == "a").or(default_policy(config, device));
        }
        on_shared(config, &mut found);
        found
    }

    fn resources(found: &Discovery) -> Vec<&str> {
        found
            .devices
            .iter()
            .map(|device| device.listing.as_ref().unwrap().resource.as_str())
            .collect()
    }

    fn labels(found: &Discovery, resource: &str) -> String {
        let labels = found.vendor_labels.iter().filter(|(key, _)| key.starts_with(resource));
        Vec::from_iter(labels.map(|(_, value)| value.as_str())).join(" ")
    }

    #[test]
    fn either_the_resource_or_the_product_says_that_a_gpu_is_shared() {
        let plain = shared(&config(GPU, false), None);
        assert_eq!(resources(&plain), [GPU, GPU, MIG]);
        assert_eq!(labels(&plain, GPU), "A100-SHARED 4 time-slicing");
        assert_eq!(labels(&plain, MIG), "A100-MIG-1g.5gb 1 none");

        let renamed = shared(&config(MIG, true), None);
        assert_eq!(resources(&renamed), [GPU, GPU, "nvidia.com/mig-1g.5gb.shared"]);
        assert_eq!(labels(&renamed, GPU), "A100 1 none");
        assert_eq!(labels(&renamed, MIG), "A100-MIG-1g.5gb 4 time-slicing");
    }

    #[test]
    fn a_rule_that_makes_gpus_differ_takes_their_labels_away() {
        let none = PluginConfig::default();
        assert_eq!(labels(&shared(&none, Some(SharingPolicy::ByShares(2))), GPU), "A100");
        assert_eq!(labels(&shared(&none, Some(SharingPolicy::ByMemory)), GPU), "A100 1 none");
        let found = shared(&config(GPU, true), Some(SharingPolicy::ByMemory));
        assert_eq!(resources(&found), [GPU, "nvidia.com/gpu.shared", MIG]);
    }

    #[test]
    fn the_labels_lead_back_to_the_config_that_gave_them() {
        for (resource, renames) in [(GPU, false), (GPU, true), (MIG, false), (MIG, true)] {
            let config = config(resource, renames);
            let text = config_for(&labelled(&shared(&config, None).vendor_labels), false);
            let mut read: BTreeMap<String, BTreeMap<String, vendor::Settings>> =
                serde_saphyr::from_str(&text).unwrap();
            let settings = read.remove("settings").unwrap().remove("nvidia").unwrap();
            assert_eq!(settings.plugin_config(), config, "{text}");
            assert_eq!(text.contains("migStrategy: mixed"), resource == MIG);
        }
    }

    #[test]
    fn only_a_share_of_our_own_rules_limits_memory() {
        let (config, third) = (config(GPU, false), Share::of_replica(0, 3));
        let devices = shared(&config, Some(SharingPolicy::ByShares(3))).devices;
        let env = share_env(&config, &devices[0], &third);
        assert_eq!(env["XLA_PYTHON_CLIENT_MEM_FRACTION"], "0.3333");
        assert!(share_env(&config, &devices[0], &Share { amount: 3, ..third }).is_empty());
        assert!(share_env(&config, &devices[1], &Share::of_replica(0, 4)).is_empty());
    }
}
