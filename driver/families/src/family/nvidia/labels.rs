//! The labels of NVIDIA's GPU feature discovery. `gpu.present` is not among them: the vendor's
//! DaemonSets select on it.

use std::collections::BTreeMap;

use polydra_model::host::fact;
use polydra_model::{Device, Host, Labels};

use super::fabric;
use super::nvml::{Gpu, Report};
use super::plugin_config::MigStrategy;
use crate::common::labels::{common, is_allowed, put};
use crate::family::cuda::vendor::GPU;

pub const MIG_STRATEGY: &str = "nvidia.com/mig.strategy";

/// The labels for these devices, which must already have their listings. A fact on which the GPUs
/// differ is left out.
pub fn of(host: &Host, report: &Report, devices: &[Device], strategy: MigStrategy) -> Labels {
    let Some(first) = devices.first() else {
        return Labels::new();
    };
    let mut labels = versions(&first.driver_version, report.cuda_version);
    let mut set = |key: &str, value| put(&mut labels, format!("nvidia.com/{key}"), value);
    let all = |fact: fn(&Gpu) -> Option<String>| common(report.gpus.iter().filter_map(fact));
    set("gpu.product", all(|gpu| gpu.product.as_deref().map(hyphenated)));
    set("gpu.memory", all(|gpu| Some((gpu.memory_bytes? >> 20).to_string())));
    set("gpu.count", Some(report.gpus.len().to_string()));
    set("gpu.family", all(|gpu| family(gpu.capability?).map(Into::into)));
    set("gpu.compute.major", all(|gpu| Some(gpu.capability?.0.to_string())));
    set("gpu.compute.minor", all(|gpu| Some(gpu.capability?.1.to_string())));
    set("gpu.clique", all(|gpu| fabric::clique(gpu.fabric.as_ref())));
    set(
        "gpu.machine",
        fact(&host.path("/sys/class/dmi/id/product_name")).as_deref().map(hyphenated),
    );
    // The vendor counts no replica of a GPU that is in MIG mode.
    set("gpu.replicas", Some(u8::from(report.gpus.iter().any(|gpu| !gpu.mig_enabled)).to_string()));
    set("gpu.sharing-strategy", Some("none".into()));
    set("mps.capable", Some("false".into()));
    let capable = report.gpus.iter().filter_map(|gpu| gpu.mig_capable).max();
    set("mig.capable", capable.map(|capable| capable.to_string()));
    set(
        "mig.strategy",
        match strategy {
            MigStrategy::Mixed => Some("mixed".into()),
            MigStrategy::Single => Some("single".into()),
            MigStrategy::None => None,
        },
    );
    add_mig(&mut labels, devices);
    labels
}

fn versions(driver: &str, cuda: Option<i32>) -> Labels {
    let mut labels = Labels::new();
    let mut set = |key: &str, value| put(&mut labels, format!("nvidia.com/cuda.{key}"), value);
    let of_driver = |place| driver.split('.').nth(place).map(str::to_owned);
    let cuda = cuda.map(|version| (version / 1000, version % 1000 / 10));
    for (key, old_key, value) in [
        ("driver-version.major", "driver.major", of_driver(0)),
        ("driver-version.minor", "driver.minor", of_driver(1)),
        ("driver-version.revision", "driver.rev", of_driver(2)),
        ("runtime-version.major", "runtime.major", cuda.map(|(major, _)| major.to_string())),
        ("runtime-version.minor", "runtime.minor", cuda.map(|(_, minor)| minor.to_string())),
    ] {
        set(key, value.clone());
        set(old_key, value);
    }
    set("driver-version.full", Some(driver.into()));
    set("runtime-version.full", cuda.map(|(major, minor)| format!("{major}.{minor}")));
    labels
}

/// Adds the labels of MIG instances. Under the `single` strategy, they replace those of the whole
/// GPUs.
fn add_mig(labels: &mut Labels, devices: &[Device]) {
    let mut resources = BTreeMap::<_, Vec<_>>::new();
    for device in devices.iter().filter(|device| device.parent.is_some()) {
        if let Some(listing) = &device.listing {
            resources.entry(listing.resource.as_str()).or_default().push(device);
        }
    }
    for (resource, instances) in resources {
        if resource == GPU {
            labels
                .retain(|key, _| key != "nvidia.com/gpu.product" && key != "nvidia.com/gpu.memory");
        }
        let mut set = |key: &str, value| put(labels, format!("{resource}.{key}"), value);
        let all = |fact: fn(&Device) -> Option<String>| {
            common(instances.iter().copied().filter_map(fact))
        };
        set(
            "product",
            all(|instance| {
                let product =
                    Some(hyphenated(&instance.product)).filter(|product| !product.is_empty())?;
                Some(format!("{product}-MIG-{}", instance.partition.replace('+', ".")))
            }),
        );
        set("count", Some(instances.len().to_string()));
        set("memory", all(|instance| Some((instance.memory.bytes? >> 20).to_string())));
        set("replicas", Some("1".into()));
        set("sharing-strategy", Some("none".into()));
        set("slices.gi", all(|instance| slices(&instance.partition, 'g')));
        set(
            "slices.ci",
            all(|instance| {
                slices(&instance.partition, 'c').or_else(|| slices(&instance.partition, 'g'))
            }),
        );
    }
}

/// The number before `unit` in a profile. `1c.3g.40gb` is one compute slice in a GPU instance of
/// three.
fn slices(profile: &str, unit: char) -> Option<String> {
    profile.split('.').find_map(|part| part.strip_suffix(unit)).map(Into::into)
}

fn hyphenated(name: &str) -> String {
    name.replace(|c| c != ' ' && !is_allowed(c), "")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join("-")
}

fn family(capability: (i32, i32)) -> Option<&'static str> {
    Some(match capability {
        (3, _) => "kepler",
        (5, _) => "maxwell",
        (6, _) => "pascal",
        (7, ..5) => "volta",
        (7, _) => "turing",
        (8, ..9) => "ampere",
        (8, _) => "ada-lovelace",
        (9, _) => "hopper",
        (10 | 12, _) => "blackwell",
        (13, _) => "rubin",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use polydra_model::{Discovery, Memory};

    use super::super::vendor;
    use super::*;

    /// On a node with one A100 that has these MIG instances, or none. Keys lack their domain.
    fn on_a100(profiles: &[&str], strategy: MigStrategy) -> BTreeMap<String, String> {
        let product = "NVIDIA A100-SXM4-80GB";
        let gpu = Gpu {
            product: Some(product.into()),
            memory_bytes: Some(81920 << 20),
            capability: Some((8, 0)),
            mig_capable: Some(true),
            mig_enabled: !profiles.is_empty(),
            ..Gpu::default()
        };
        let (product, driver_version) = (product.into(), "550.163.01".into());
        let whole = Device { product, driver_version, ..Device::new("nvidia", "a") };
        let memory = Memory::on_board(Some(9728 << 20), None);
        let part = |profile: &&str| Device { memory, ..whole.part(profile, "0") };
        let mut found =
            Discovery { devices: profiles.iter().map(part).collect(), ..Discovery::default() };
        found.devices.extend(profiles.is_empty().then_some(whole));
        vendor::list(&mut found, strategy);
        let report = Report { gpus: vec![gpu], cuda_version: Some(12040), ..Report::default() };
        let labels = of(&Host::new("/nonexistent"), &report, &found.devices, strategy);
        labels.into_iter().map(|(key, value)| (key.replace("nvidia.com/", ""), value)).collect()
    }

    #[track_caller]
    fn assert_has(labels: &BTreeMap<String, String>, expected: &str) {
        for (key, value) in expected.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            assert_eq!(labels.get(key).map_or("", String::as_str), value, "{key}");
        }
    }

    #[test]
    fn a_whole_gpu_has_the_labels_of_feature_discovery() {
        assert_has(
            &on_a100(&[], MigStrategy::None),
            "gpu.product=NVIDIA-A100-SXM4-80GB gpu.memory=81920 gpu.count=1 gpu.family=ampere
             gpu.compute.major=8 gpu.compute.minor=0 gpu.replicas=1 gpu.sharing-strategy=none
             cuda.driver-version.full=550.163.01 cuda.driver-version.revision=01 \
             cuda.driver.major=550
             cuda.runtime-version.full=12.4 cuda.runtime.minor=4 mig.capable=true mps.capable=false
             mig.strategy= gpu.present= gpu.clique= gpu.machine=",
        );
        assert_eq!(hyphenated(" Standard PC (Q35 + ICH9, 2009)"), "Standard-PC-Q35-ICH9-2009");
    }

    #[test]
    fn mig_labels_follow_the_strategy() {
        assert_has(
            &on_a100(&["1g.10gb+me", "1c.3g.40gb", "1c.3g.40gb"], MigStrategy::Mixed),
            "mig.strategy=mixed gpu.count=1 gpu.replicas=0 gpu.memory=81920 mig-1g.10gb.me.count=1
             mig-1g.10gb.me.product=NVIDIA-A100-SXM4-80GB-MIG-1g.10gb.me mig-1g.10gb.me.memory=9728
             mig-1c.3g.40gb.count=2 mig-1c.3g.40gb.slices.gi=3 mig-1c.3g.40gb.slices.ci=1",
        );
        assert_has(
            &on_a100(&["1g.10gb"; 7], MigStrategy::Single),
            "mig.strategy=single gpu.product=NVIDIA-A100-SXM4-80GB-MIG-1g.10gb gpu.count=7
             gpu.memory=9728 gpu.replicas=1 gpu.slices.ci=1 mig-1g.10gb.count=",
        );
    }
}
