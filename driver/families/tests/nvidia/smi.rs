//! Hosts that are built from `nvidia-smi -q -x`, or from NVML's recorded answers.

use polydra_sim::nvidia::{self, Gpu, smi};
use serde_json::json;

use crate::nvidia::with_gpus;
use crate::*;

/// An H100, unless `first` has elements that say otherwise. All are on one bus, each in a domain of
/// its own.
fn gpu(domain: u32, first: &str) -> String {
    format!(
        r#"<gpu id="{domain:08X}:06:00.0">{first}
  <product_name>NVIDIA H100 80GB HBM3</product_name>
  <product_architecture>Hopper</product_architecture>
  <uuid>GPU-{domain:08x}-0000-4000-8000-000000000000</uuid><minor_number>{domain}</minor_number>
  <pci><pci_device_id>233010DE</pci_device_id></pci>
  <fb_memory_usage><total>81559 MiB</total></fb_memory_usage>
  <ecc_mode><current_ecc>Enabled</current_ecc></ecc_mode>
  <mig_mode><current_mig>Disabled</current_mig></mig_mode>
</gpu>
"#
    )
}

fn log(gpus: &[String]) -> String {
    format!(
        r#"<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">
<nvidia_smi_log><driver_version>580.65.06</driver_version>
{}</nvidia_smi_log>
"#,
        gpus.concat()
    )
}

fn build(xml: &str, dir: &Path) -> Result<Tree, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, xml).unwrap();
    smi::build(file.path(), dir).map_err(|error| format!("{error:#}"))
}

#[test]
fn each_gpu_has_the_state_that_the_file_gives_it() {
    let instance = |(gi, ci, multiprocessors, mib)| {
        format!(
            "<mig_device><gpu_instance_id>{gi}</gpu_instance_id><compute_instance_id>{ci}</\
             compute_instance_id>
             \
             <device_attributes><shared><multiprocessor_count>{multiprocessors}</\
             multiprocessor_count></shared></device_attributes>
             <fb_memory_usage><total>{mib} MiB</total></fb_memory_usage></mig_device>"
        )
    };
    let instances = [(2, 0, 16, 40448), (2, 1, 32, 40448), (3, 0, 32, 20096), (9, 0, 16, 9984)]
        .map(instance)
        .concat();
    let states = [
        "<fabric><state>Completed</state><status>Success</status><cliqueId>5</cliqueId>
         <clusterUuid>0a0b0c0d-0000-4000-8000-0000000000ff</clusterUuid></fabric>",
        "<fabric><state>In Progress</state><status>N/A</status></fabric>",
        "<fabric><state>Completed</state><health><route_unhealthy>True</route_unhealthy></\
         health></fabric>",
        "<ecc_errors><volatile><dram_correctable>9</dram_correctable><dram_uncorrectable>2</\
         dram_uncorrectable></volatile></ecc_errors>",
        "<remapped_rows><remapped_row_pending>Yes</remapped_row_pending></remapped_rows>",
        "<product_name>NVIDIA H100XM-20C</product_name><fb_memory_usage><total>20480 \
         MiB</total></fb_memory_usage>
         <gpu_virtualization_mode><virtualization_mode>VGPU</virtualization_mode></\
         gpu_virtualization_mode>",
        &format!(
            "<mig_mode><current_mig>Enabled</current_mig></mig_mode><mig_devices>{instances}</\
             mig_devices>"
        ),
    ];
    let xml = log(&(8..).zip(states).map(|(domain, state)| gpu(domain, state)).collect::<Vec<_>>());
    let dir = tempfile::tempdir().unwrap();
    let found = Found::on(&build(&xml, dir.path()).unwrap());
    assert_eq!(found.names()[..2], ["nvidia-0008-06-00-0", "nvidia-0009-06-00-0"]);
    found.assert_attributes(
        0,
        json!({
            "fabric": "nvlink-0a0b0c0d-0000-4000-8000-0000000000ff.5",
            "driverVersion": "580.65.6",
        }),
    );
    assert_eq!(found.unhealthy(), [1, 2, 3, 4]);
    for problem in ["fabric-not-ready", "fabric-unhealthy", "2 uncorrected", "row-remap-pending"] {
        found.assert_problem(problem);
    }
    assert_eq!(
        found.column("partition")[4..],
        ["", "vgpu-20c", "1c.3g.40gb", "2c.3g.40gb", "2g.20gb", "1g.10gb"]
    );

    let from_windows = format!("\u{feff}{}", xml.replace('\n', "\r\n"));
    assert_eq!(Found::on(&build(&from_windows, dir.path()).unwrap()).0, found.0);
}

#[test]
fn a_bad_file_is_refused_and_the_directory_stays_as_it_was() {
    let (dir, good) = (tempfile::tempdir().unwrap(), log(&[gpu(0, "")]));
    let tree = build(&good, dir.path()).unwrap();
    let before = Found::on(&tree).0;
    for (xml, cause) in [
        (good[..good.len() - 30].to_owned(), "it is cut short"),
        (String::new(), "it is cut short"),
        ("==============NVSMI LOG==============".into(), "is not XML"),
        ("<topology/>".into(), "not nvidia_smi_log"),
        (log(&[]), "it lists no GPU"),
        (good.replace("580.65.06", "../../580.65"), "is not a version"),
        (good.replace(":06:", ":xx:"), "is not a PCI bus ID"),
        (good.replace("H100 80GB", "H100\n80GB"), "is not one line"),
        (log(&[gpu(0, ""), gpu(0, "<minor_number>1</minor_number>")]), "two GPUs at 0000:06:00.0"),
        (log(&(0..65).map(|domain| gpu(domain, "")).collect::<Vec<_>>()), "more than 64 GPUs"),
        (good.clone() + &" ".repeat(16 << 20), "larger than 16 MiB"),
    ] {
        for target in [dir.path(), &dir.path().join("new")] {
            let error = build(&xml, target).err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }
    assert!(!dir.path().join("new").exists());
    assert_eq!(Found::on(&tree).0, before);
}

/// NVML's answers as the first release with `polydra capture` recorded them. Later releases must go
/// on reading these.
fn first_answers() -> Vec<(String, Value)> {
    let report = json!({
        "cuda_version": 13000, "errors": [], "hung": 0, "unopened": [[1, 15]],
        "gpus": [
            {
                "index": 0, "bus_id": "00000000:01:00.0", "device_id": 0x2941,
                "uuid": "GPU-a", "minor": 0, "product": "NVIDIA GB200",
                "memory_bytes": 189_471_u64 << 20, "capability": [10, 0], "ecc": true,
                "mig_capable": true, "mig_enabled": false, "mig_instances": [],
                "nvlink_peers": [""],
                "fabric": {
                    "state": 3, "status": 0,
                    "cluster_uuid": "0a0b0c0d-0000-4000-8000-0000000000ff", "clique_id": 2,
                    "health_mask": 170, "health_summary": 1,
                },
                "health": {"remap_pending": true}, "refusals": {"energy counter": 999},
            },
            {
                "index": 2, "bus_id": "00000000:03:00.0", "device_id": 0x2bb5,
                "uuid": "GPU-c", "minor": 2, "product": "NVIDIA RTX PRO 6000",
                "memory_bytes": 97_887_u64 << 20, "capability": [12, 0],
                "mig_capable": true, "mig_enabled": true,
                "mig_instances": [
                    {
                        "index": 0, "ids": {"gpu_instance": 3, "compute_instance": 0},
                        "uuid": "MIG-x", "name": "NVIDIA RTX PRO 6000 MIG 1g.24gb+me.all",
                        "memory_bytes": 24_192_u64 << 20,
                    },
                ],
            },
        ],
    });
    let profile = |(name, id, most)| {
        json!({
            "name": name, "id": id, "compute_slices": 1, "most": most,
            "memory_bytes": 24_192_u64 << 20, "size": 3, "starts": [0, 3, 6, 9],
        })
    };
    let profiles =
        [("1g.24gb", 14, 4), ("1g.24gb+me.all", 65, 1), ("1g.24gb-me", 67, 4)].map(profile);
    let state = json!({
        "is_enabled": true, "is_pending": true, "profiles": profiles,
        "instances": [{"id": 3, "spot": {"profile": "1g.24gb+me.all", "start": 0}}],
    });
    vec![
        (
            "nvml".into(),
            json!({"library": "/usr/lib64/libnvidia-ml.so.580.65.06", "report": report}),
        ),
        ("nvml-mig".into(), json!({"bus_id": "0000:03:00.0", "state": state})),
    ]
}

#[test]
fn recorded_answers_are_given_again() {
    let (_dir, tree) = with_gpus(&[Gpu::l4(1, 0), Gpu::l4(2, 1), Gpu::l4(3, 2)]);
    nvidia::replay(&tree, &first_answers()).unwrap();
    let found = Found::configured(&tree, "partitions: [{devices: {id: GPU-c}, onDemand: true}]");
    assert_eq!(found.column("id"), ["GPU-a", "MIG-x"]);
    found.assert_attributes(
        0,
        json!({"model": "gb200", "fabric": "nvlink-0a0b0c0d-0000-4000-8000-0000000000ff.2"}),
    );
    for problem in [
        "row-remap-pending",
        "cannot read its energy counter",
        "cannot open GPU 1: device fell off",
    ] {
        found.assert_problem(problem);
    }
    let beside_all_engines = Found(json!({"devices": found.0["onDemand"]}));
    assert_eq!(beside_all_engines.column("partition"), ["1g.24gb-me"; 3]);

    let failure = "NVML did not start: RM detects a driver/library version mismatch";
    nvidia::replay(&tree, &[("nvml".into(), json!({"failure": failure}))]).unwrap();
    Found::on(&tree).assert_problem(failure);
}

#[test]
fn answers_that_no_gpu_gives_are_refused() {
    let (_dir, tree) = with_gpus(&[Gpu::l4(1, 0)]);
    for (field, value, cause) in [
        ("product", json!("a\nnvmlInit hang"), "is not one line"),
        ("uuid", json!("a b"), "is not one word"),
        ("bus_id", json!("../../x"), "is not a PCI bus ID"),
        ("minor", json!(-1), "invalid value"),
        ("index", json!(2), "two GPUs have index 2"),
    ] {
        let mut answers = first_answers();
        answers[0].1["report"]["gpus"][0][field] = value;
        let error = format!("{:#}", nvidia::replay(&tree, &answers).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(Found::on(&tree).column("model"), ["l4"]);
}
