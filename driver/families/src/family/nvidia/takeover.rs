//! Which GPUs NVIDIA's or GKE's plugin has given a container, and what stops a takeover.

use polydra_model::{Admission, Device, Labels};

use super::describe::Place;
use crate::family::cuda::takeover::{is_monitor, mps_client, mps_label, names, refuse_gke};

/// `uses_mps` says whether our own config has GPUs divided by MPS.
///
/// The clients of NVIDIA's daemon cannot be carried over: the daemon leaves the node with the
/// plugin, and a GPU admits only one MPS server.
pub fn refuse(labels: &Labels, admission: &Admission, uses_mps: bool) -> Option<String> {
    let of_client = |evidence| {
        format!(
            "a pod is a client of the vendor's MPS daemon ({evidence}), which would stop with the \
             plugin; cordon the node and let the pods that use MPS end first"
        )
    };
    let of_config = |evidence| {
        format!(
            "GPUs are shared through MPS ({evidence}), and we would not limit them; copy the \
             plugin's config, with sharing.mps, to settings.nvidia.devicePluginConfig"
        )
    };
    (refuse_gke(labels, admission))
        .or_else(|| mps_client(admission).map(of_client))
        .or_else(|| mps_label(labels).filter(|_| !uses_mps).map(of_config))
}

/// Whether a container was given this device by name. Names outweigh device nodes, because all the
/// MIG instances of a GPU have the GPU's node.
pub fn is_given_in(admission: &Admission, device: &Device, place: Option<Place>) -> Option<bool> {
    let (names, aliases) = (names(admission), aliases(device, place));
    if names.iter().any(|name| aliases.iter().any(|alias| alias == name)) {
        return Some(true);
    }
    // If NVML did not give all of the device's names, a name that we do not recognize may still be
    // one of them.
    let has_uuid = device.parent.as_ref().unwrap_or(&device.id).starts_with("GPU-");
    let is_known = has_uuid && place.is_some_and(|place| place.minor.is_some());
    (is_monitor(&names) || (is_known && !names.is_empty())).then_some(false)
}

/// Every name of the device and of its GPU. Those that are made from the minor number are GKE's.
fn aliases(device: &Device, place: Option<Place>) -> Vec<String> {
    let mut aliases = Vec::from_iter(device.parent.iter().chain([&device.id]).cloned());
    let Some(Place { minor, mig, index: (gpu, instance) }) = place else {
        return aliases;
    };
    aliases.push(gpu.to_string());
    aliases.extend(instance.map(|instance| format!("{gpu}:{instance}")));
    aliases.extend(minor.map(|minor| format!("nvidia{minor}")));
    if let Some((ids, parent)) = mig.zip(device.parent.as_ref()) {
        aliases.push(format!("MIG-{parent}/{}/{}", ids.gpu_instance, ids.compute_instance));
        aliases.extend(minor.map(|minor| format!("nvidia{minor}/gi{}", ids.gpu_instance)));
    }
    aliases
}

#[cfg(test)]
mod tests {
    use super::super::nvml::MigIds;
    use super::*;
    use crate::family::cuda::takeover::MOUNTED_LIST;

    fn with_ids(resource: &str, ids: &[&str]) -> Admission {
        let ids = ids.iter().map(ToString::to_string).collect();
        Admission { resource: resource.into(), ids, ..Admission::default() }
    }

    fn with_variable(name: &str, value: &str) -> Admission {
        Admission { env: [(name.into(), value.into())].into(), ..Admission::default() }
    }

    fn with_mount(path: &str) -> Admission {
        Admission { mounts: vec![path.into()], ..Admission::default() }
    }

    /// For a whole GPU, and for two instances of another. No index equals its minor number.
    fn given(admission: &Admission) -> [Option<bool>; 3] {
        let gpu = |id: &str| Device { id: id.into(), ..Device::new("nvidia", id) };
        let instance = |index: u32| {
            let ids = MigIds { gpu_instance: 7 + index, compute_instance: 0 };
            let device = Device { id: format!("MIG-{index}"), ..gpu("GPU-b").part("1g", "0") };
            (device, Place { minor: Some(0), mig: Some(ids), index: (1, Some(index)) })
        };
        let whole = (gpu("GPU-a"), Place { minor: Some(1), mig: None, index: (0, None) });
        [whole, instance(0), instance(1)]
            .map(|(device, place)| is_given_in(admission, &device, Some(place)))
    }

    #[test]
    fn a_device_is_found_by_each_of_its_names_in_each_list_strategy() {
        for (name, expected) in [
            ("GPU-a", [true, false, false]),
            ("GPU-a::3", [true, false, false]),
            ("0", [true, false, false]),
            ("nvidia1/vgpu0", [true, false, false]),
            ("MIG-1", [false, false, true]),
            ("1:0", [false, true, false]),
            ("MIG-GPU-b/8/0", [false, false, true]),
            ("nvidia0/gi7", [false, true, false]),
            ("GPU-b", [false, true, true]),
            ("all", [false; 3]),
        ] {
            let cdi = format!("k8s.device-plugin.nvidia.com/gpu={name}");
            for admission in [
                with_ids("nvidia.com/gpu", &[name]),
                with_variable("NVIDIA_VISIBLE_DEVICES", &format!("GPU-z, {name}")),
                with_variable("NVIDIA_VISIBLE_DEVICES", &cdi),
                with_mount(&format!("{MOUNTED_LIST}/{name}")),
                with_mount(&format!("{MOUNTED_LIST}/cdi/nvidia.com/gpu/{name}")),
                Admission { cdi_devices: vec![cdi.clone()], ..Admission::default() },
            ] {
                assert_eq!(given(&admission), expected.map(Some), "{admission:?}");
            }
        }
    }

    #[test]
    fn without_a_name_the_nodes_decide() {
        for admission in [
            with_ids("acme.com/gpu", &["0"]),
            with_variable("NVIDIA_VISIBLE_DEVICES", "void"),
            with_variable("NVIDIA_VISIBLE_DEVICES", MOUNTED_LIST),
            Admission { cdi_devices: vec!["acme.com/gpu=0".into()], ..Admission::default() },
        ] {
            assert_eq!(given(&admission), [None; 3], "{admission:?}");
        }
        let nameless = Device::new("nvidia", "0000:01:00.0");
        assert_eq!(is_given_in(&with_ids("nvidia.com/gpu", &["GPU-a"]), &nameless, None), None);
    }

    #[test]
    fn clients_of_the_vendors_mps_and_gkes_sharing_are_refused_on_any_sign() {
        for (admission, expected) in [
            (with_variable("CUDA_MPS_PIPE_DIRECTORY", "/pipe"), "use MPS end first"),
            (with_mount("/mps/nvidia.com/gpu/pipe"), "mounts /mps/nvidia.com/gpu/pipe"),
            (with_mount("/tmp/nvidia-mps"), "use MPS end first"),
            (with_ids("nvidia.com/gpu", &["nvidia0/vgpu1"]), "turn time-sharing off"),
        ] {
            assert!(
                refuse(&Labels::new(), &admission, true).unwrap().contains(expected),
                "{expected}"
            );
        }
        for admission in
            [with_ids("nvidia.com/gpu", &["GPU-a::0"]), with_ids("a.com/b", &["c/vgpu0"])]
        {
            assert_eq!(refuse(&Labels::new(), &admission, false), None);
        }
        for (key, value, is_refused) in [
            ("nvidia.com/mps.capable", "true", true),
            ("nvidia.com/mps.capable", "false", false),
            ("nvidia.com/gpu.sharing-strategy", "mps", true),
            ("nvidia.com/gpu.sharing-strategy", "none", false),
            ("nvidia.com/mig-1g.5gb.sharing-strategy", "time-slicing", false),
            ("cloud.google.com/gke-gpu-sharing-strategy", "time-sharing", true),
        ] {
            let (labels, nothing) = ([(key.into(), value.into())].into(), Admission::default());
            assert_eq!(refuse(&labels, &nothing, true).is_some(), key.contains("gke"), "{key}");
            let refusal = refuse(&labels, &nothing, false);
            assert_eq!(refusal.is_some_and(|text| text.contains(key)), is_refused, "{key}={value}");
        }
    }
}
