//! A fleet with one of everything.

use serde_json::{Value, json};

use crate::objects::*;
use crate::server::World;

fn busy() -> Value {
    json!({"activity": {"active": true, "useful": true}})
}

pub fn mixed() -> World {
    let mut world = World {
        version: "v1.34.3",
        dra: "v1",
        dropped: &["extendedResourceName"],
        ..World::default()
    };
    whole(&mut world);
    shared(&mut world);
    plugin(&mut world);
    other_drivers(&mut world);
    demand(&mut world);
    world.all("pods").extend(["a", "b", "c", "d"].map(agent));
    let admin = json!({
        "metadata": {"name": "admin"},
        "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}],
    });
    world.all("clusterroles").extend([admin, json!({"metadata": {"name": "none"}, "rules": null})]);
    world
        .all("clusterrolebindings")
        .extend([binding("admin", "Group", "system:masters"), binding("none", "User", "ann")]);
    world
        .all("validatingadmissionpolicybindings")
        .push(json!({"metadata": {"name": "polydra-node"}}));
    world
}

/// Node a: whole devices under DRA.
fn whole(world: &mut World) {
    let place = |numa, root| {
        json!({
            "island": "fast",
            "interconnect": "nvlink",
            "resource.kubernetes.io/numaNode": numa,
            "resource.kubernetes.io/pcieRoot": root,
        })
    };
    let states = [
        with(busy(), json!({"holders": [by_claim("team/train")]})),
        json!({"holders": [by_claim("lab/notebook")]}),
        json!({}),
        json!({"holders": [with(by_claim("ops/watch"), json!({"adminAccess": true}))]}),
        json!({"health": {"state": "Unhealthy", "reason": "memory", "message": "XID 48"}}),
        json!({"excluded": true, "servedBy": "None"}),
    ];
    let described = |(index, state): (usize, Value)| {
        let reported = with(device(&format!("nvidia-{index}"), "h100", 80, "DRA"), state);
        with(reported, json!({"attributes": place(index / 4, format!("pci0000:{:02}", index / 2))}))
    };
    let devices: Vec<_> = states.into_iter().enumerate().map(described).collect();
    let offers: Vec<_> =
        (0..4).map(|index| offer(&format!("nvidia-{index}"), &devices[index])).collect();
    let nics = json!([
        {
            "address": "0000:01:00.0",
            "name": "mlx5_0",
            "rdma": true,
            "pcieRoot": "pci0000:00",
            "numaNode": 0,
        },
        {"address": "0000:f1:00.0", "name": "eth0", "pcieRoot": "pci0000:f0"},
    ]);
    // The node still has the capacity that a device plugin left behind.
    world
        .all("nodes")
        .push(with(node("a", json!({GPU: "6"})), json!({"status": {"allocatable": {GPU: "0"}}})));
    world
        .all("acceleratornodes")
        .push(with(report("a", &devices), json!({"status": {"nics": nics}})));
    world.all("resourceslices").push(slice(OURS, "a", &offers));
    let facts = json!({"devices": [{
        "driver": OURS,
        "pool": "a",
        "device": "nvidia-0",
        "data": {"attributes": devices[0]["attributes"]},
    }]});
    world.all("resourceclaims").extend([
        with(
            allocated("team/train", (OURS, "a"), &[json!({"device": "nvidia-0"})]),
            json!({"status": facts}),
        ),
        allocated("lab/notebook", (OURS, "a"), &[json!({"device": "nvidia-1"})]),
        allocated("lab/starting", (OURS, "a"), &[json!({"device": "nvidia-2"})]),
        allocated("ops/watch", (OURS, "a"), &[json!({"device": "nvidia-3", "adminAccess": true})]),
    ]);
    let readings = json!([
        {
            "name": "nvidia-0",
            "ageSeconds": 1.2,
            "utilization": 0.93,
            "memoryUsedBytes": 61_u64 << 30,
            "processes": 1,
            "powerWatts": 640.4,
            "temperatureCelsius": 71.0,
        },
        {
            "name": "nvidia-1",
            "ageSeconds": 1.2,
            "utilization": 0.0,
            "memoryUsedBytes": 0,
            "powerWatts": 70.0,
        },
        {"name": "nvidia-3", "ageSeconds": 1.2, "asleep": true},
    ]);
    world.telemetry.insert("agent-a", json!({"node": "a", "devices": readings}));
}

/// Node b: shares of memory, replicas, parts on demand and static partitions.
fn shared(world: &mut World) {
    let share = |key, amount, total| {
        with(by_claim(key), json!({"share": {"amount": amount, "total": total}}))
    };
    let part = |name: &str, profile, gib| {
        with(device(name, "a100", gib, "DRA"), json!({"attributes": {"partition": profile}}))
    };
    let devices = [
        with(
            device("amd-0", "mi300x", 192, "DRA"),
            with(busy(), json!({"holders": [share("team/small", 48, 192)]})),
        ),
        with(
            device("nvidia-0", "l4", 24, "DRA"),
            json!({"holders": [share("lab/two", 1, 4), share("lab/two", 1, 4)]}),
        ),
        with(
            device("nvidia-1", "a100", 80, "DRA"),
            json!({
                "activity": {"active": true, "useful": null},
                "holders": [with(by_claim("lab/part"), json!({"part": "nvidia-1--3g-0"}))],
            }),
        ),
        device("nvidia-2", "a100", 80, "None"),
        part("nvidia-2--3g-0", "3g.40gb", 40),
        part("nvidia-2--3g-4", "3g.40gb", 40),
    ];
    let counted = |entry| with(entry, json!({"consumesCounters": [{"counterSet": "nvidia-1"}]}));
    let mut offers = vec![counted(offer("nvidia-1", &devices[2]))];
    offers.extend([("3g-0", "3g.40gb", 40), ("1g-4", "1g.10gb", 10)].map(
        |(name, profile, gib)| {
            counted(offer(&format!("nvidia-1--{name}"), &part("nvidia-1", profile, gib)))
        },
    ));
    offers.extend((0..4).map(|index| offer(&format!("nvidia-0--r{index}"), &devices[1])));
    offers
        .extend(devices[4..].iter().map(|device| offer(device["name"].as_str().unwrap(), device)));
    let alone = with(offer("amd-0", &devices[0]), json!({"allowMultipleAllocations": true}));
    let of_two = |name, offers: &[Value]| {
        with(
            slice(OURS, "b", offers),
            json!({"metadata": {"name": name}, "spec": {"pool": {"resourceSliceCount": 2}}}),
        )
    };
    world.all("nodes").push(node("b", json!({})));
    world.all("acceleratornodes").push(report("b", &devices));
    world.all("resourceslices").extend([of_two("b-0", &offers), of_two("b-1", &[alone])]);
    world.all("resourceclaims").extend([
        allocated(
            "team/small",
            (OURS, "b"),
            &[json!({"device": "amd-0", "consumedCapacity": {"memory": "48Gi"}})],
        ),
        allocated(
            "lab/half",
            (OURS, "b"),
            &[json!({"device": "amd-0", "consumedCapacity": {"memory": "96Gi"}})],
        ),
        allocated(
            "lab/two",
            (OURS, "b"),
            &[json!({"device": "nvidia-0--r0"}), json!({"device": "nvidia-0--r3"})],
        ),
        allocated("lab/part", (OURS, "b"), &[json!({"device": "nvidia-1--3g-0"})]),
    ]);
}

/// Node c: our device plugin, and a family that is left to its vendor's.
fn plugin(world: &mut World) {
    let replica = with(by_pod("team/serve"), json!({"share": {"amount": 1, "total": 2}}));
    let devices = [
        with(
            device("amd-0", "mi300x", 192, "Vendor"),
            json!({"holders": [by_pod("lab/x"), by_pod("lab/y")]}),
        ),
        with(
            device("nvidia-0", "l4", 24, "DevicePlugin"),
            json!({"holders": [replica], "activity": {"active": true}}),
        ),
    ];
    let families = json!([{"name": "amd", "state": "LeftToVendor", "message": "its plugin runs"}]);
    world.all("nodes").push(node("c", json!({GPU: "2", "amd.com/gpu": "4"})));
    world
        .all("acceleratornodes")
        .push(with(report("c", &devices), json!({"status": {"families": families}})));
    world.all("pods").push(pod("team/serve", "c", json!({GPU: "1"})));
    world.telemetry.insert(
        "agent-c",
        json!({"devices": [{"name": "nvidia-0", "ageSeconds": 3, "utilization": 0.02}]}),
    );
}

/// Node d: a vendor's DRA driver beside our agent. Nodes e and f: no agent.
fn other_drivers(world: &mut World) {
    let theirs = |name, id| {
        json!({
            "name": name,
            "attributes": {"uuid": {"string": id}, "productName": {"string": "Big \x1b[31mGPU"}},
            "capacity": {"memory": {"value": "81559Mi"}},
        })
    };
    let families =
        json!([{"name": "nvidia", "state": "LeftToVendor", "draDrivers": ["gpu.nvidia.com"]}]);
    let labels = json!({
        "nvidia.com/gpu.product": "Tesla-T4",
        "nvidia.com/gpu.memory": "15360",
        "nvidia.com/gpu.replicas": "2",
    });
    world.all("nodes").extend([
        node("d", json!({})),
        with(
            node("e", json!({GPU: "8"})),
            json!({
                "metadata": {"labels": labels},
                "status": {"allocatable": {GPU: "6"}},
            }),
        ),
        node(
            "f",
            json!({
                "aws.amazon.com/neuron": "2",
                "aws.amazon.com/neuroncore": "4",
                "gpu.intel.com/millicores": "1k",
            }),
        ),
    ]);
    world.all("acceleratornodes").push(with(
        report("d", &[device("nvidia-0", "h100", 80, "Vendor")]),
        json!({"status": {"families": families}}),
    ));
    world.all("resourceslices").extend([
        slice("gpu.nvidia.com", "d", &[theirs("gpu-0", "id-nvidia-0")]),
        slice("gpu.nvidia.com", "f", &[theirs("gpu-0", "other")]),
        slice("dra.net", "f", &[json!({"name": "eth1"})]),
        slice("example.com", "f", &[json!({"name": "thing"})]),
    ]);
    world.all("resourceclaims").extend([
        allocated("lab/rival", ("gpu.nvidia.com", "d"), &[json!({"device": "gpu-0"})]),
        allocated("team/net", ("dra.net", "f"), &[json!({"device": "eth1"})]),
    ]);
    world.all("pods").extend([
        pod("team/old", "e", json!({GPU: "3"})),
        with(pod("team/done", "e", json!({GPU: "1"})), json!({"status": {"phase": "Succeeded"}})),
        pod("lab/core", "f", json!({"aws.amazon.com/neuroncore": "1"})),
    ]);
}

fn demand(world: &mut World) {
    let ours = |test: &str| {
        format!(r#"device.driver == "polydra.dev" && device.attributes["polydra.dev"].{test}"#)
    };
    let is_recent =
        r#"device.attributes["polydra.dev"].driverVersion.isGreaterThan(semver("1.0.0"))"#;
    world.all("deviceclasses").extend([
        class("big", &ours(&format!("memoryGiB >= 80 && {is_recent}"))),
        class("big.impl.h100", &ours(r#"model == "h100""#)),
        class("slices", &ours(r#"partition == "1g.10gb""#)),
        class("gpu.nvidia.com", "device.driver == 'gpu.nvidia.com'"),
        class("net", "device.driver == 'dra.net'"),
    ]);
    world.all("resourceclaims").extend([
        claim("team/eight", json!({"deviceClassName": "big", "count": 8})),
        claim("team/forgotten", json!({"deviceClassName": "big", "count": 2})),
        claim("team/nic", json!({"deviceClassName": "net"})),
        claim(
            "lab/bit",
            json!({"deviceClassName": "absent", "capacity": {"requests": {"memory": "20Gi"}}}),
        ),
    ]);
    let pods = [("team/w0", "eight"), ("team/w1", "eight"), ("team/w2", "nic"), ("lab/w", "bit")];
    world.all("pods").extend(pods.map(|(key, claim)| waiting(key, claim)));
    world.all("pods").push(pod("lab/old", "", json!({GPU: "4", "cpu": "1"})));
}

/// The same objects, as v1beta1 spells them.
pub fn in_v1beta1(mut world: World) -> World {
    for slice in world.all("resourceslices") {
        for device in slice["spec"]["devices"].as_array_mut().unwrap() {
            let name = device.as_object_mut().unwrap().remove("name");
            *device = json!({"name": name, "basic": device.take()});
        }
    }
    for claim in world.all("resourceclaims") {
        let request = &mut claim["spec"]["devices"]["requests"][0];
        *request = request["exactly"].take();
    }
    World { dra: "v1beta1", ..world }
}
