//! Reads what the kubelet has assigned through device plugins: its checkpoint, and PodResources.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use polydra_ledger::replicas::Shares;
use polydra_model::Admission;
use polydra_proto::Message;
use polydra_proto::device_plugin::ContainerAllocateResponse;
use polydra_proto::pod_resources::{
    ListPodResourcesRequest, PodResources, PodResourcesListerClient,
};
use serde::Deserialize;

use crate::device_plugin::response::{DEVICES_ANNOTATION, REPLICAS_ANNOTATION};

/// The prefix of the annotations by which older plugins name CDI devices.
const CDI_ANNOTATION_PREFIX: &str = "cdi.k8s.io/";

/// The IDs of one resource that the kubelet has assigned to a container, and the `Allocate`
/// response that it replays whenever that container starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub pod_uid: String,
    /// The container's name. It is empty unless the assignment is from the checkpoint.
    pub container: String,
    pub admission: Admission,
    /// The paths of the response's device nodes in the container.
    pub nodes: Vec<String>,
    /// The names of the devices, if the response came from our plugin.
    pub our_devices: Option<Vec<String>>,
    /// The replicas that our response gave, of those devices that are shared.
    pub shares: Shares,
    /// Whether the response is known. The checkpoint has it, but PodResources has only the IDs.
    pub has_response: bool,
}

/// The checkpoint of the kubelet's device manager. It covers init containers, which PodResources
/// does not, but it keeps the entries of ended pods until it is next written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub assignments: Vec<Assignment>,
    /// The resources that the kubelet still reports, each with the healthy IDs that it last heard.
    pub registered: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    pod_device_entries: Option<Vec<Entry>>,
    registered_devices: Option<BTreeMap<String, Option<Vec<String>>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    #[serde(rename = "PodUID")]
    pod_uid: String,
    #[serde(default)]
    container_name: String,
    resource_name: String,
    /// The IDs, by NUMA node.
    #[serde(rename = "DeviceIDs")]
    device_ids: BTreeMap<String, Vec<String>>,
    alloc_resp: Option<ByteString>,
}

impl Checkpoint {
    /// Reads the checkpoint, which is empty if there is no file. It blocks.
    pub fn read(device_plugin_dir: &Path) -> Result<Self> {
        let path = device_plugin_dir.join("kubelet_internal_checkpoint");
        let read = || match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            bytes => Self::parse(&bytes?),
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let data = serde_json::from_slice::<File>(bytes)?.data;
        let entries = data.pod_device_entries.into_iter().flatten();
        let registered = data.registered_devices.into_iter().flatten();
        Ok(Self {
            assignments: entries.map(assignment).collect::<Result<_>>()?,
            registered: registered.map(|(name, ids)| (name, ids.unwrap_or_default())).collect(),
        })
    }
}

fn assignment(entry: Entry) -> Result<Assignment> {
    let response = ContainerAllocateResponse::decode(&entry.alloc_resp.unwrap_or_default().0[..])?;
    let split = |text: &String| text.split(',').map(str::to_owned).collect::<Vec<_>>();
    let annotated =
        response.annotations.iter().filter(|(key, _)| key.starts_with(CDI_ANNOTATION_PREFIX));
    let mut cdi_devices: Vec<_> = annotated.flat_map(|(_, names)| split(names)).collect();
    cdi_devices.extend(response.cdi_devices.into_iter().map(|device| device.name));
    cdi_devices.sort();
    let shares = response.annotations.get(REPLICAS_ANNOTATION);
    Ok(Assignment {
        pod_uid: entry.pod_uid,
        container: entry.container_name,
        admission: Admission {
            resource: entry.resource_name,
            ids: entry.device_ids.into_values().flatten().collect(),
            env: response.envs.into_iter().collect(),
            mounts: response.mounts.into_iter().map(|mount| mount.container_path).collect(),
            cdi_devices,
            ..Admission::default()
        },
        nodes: response.devices.into_iter().map(|node| node.container_path).collect(),
        our_devices: response.annotations.get(DEVICES_ANNOTATION).map(split),
        shares: shares.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default(),
        has_response: true,
    })
}

/// Lists the devices of each pod.
///
/// The call also makes the kubelet forget the devices of pods that have ended. Without that, it
/// would reject the first pod that gets the same resource through DRA.
pub async fn pod_resources(socket: &Path) -> Result<Vec<PodResources>> {
    let mut client = PodResourcesListerClient::new(polydra_proto::connect(socket).await?);
    Ok(client.list(ListPodResourcesRequest {}).await?.into_inner().pod_resources)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_entry_gives_its_ids_and_every_cdi_name() {
        let response = ContainerAllocateResponse {
            annotations: [("cdi.k8s.io/acme".into(), "acme.com/a=1,acme.com/a=2".into())].into(),
            ..ContainerAllocateResponse::default()
        };
        let file = json!({"Data": {
            "PodDeviceEntries": [{
                "PodUID": "u",
                "ContainerName": "c",
                "ResourceName": "acme.com/a",
                "DeviceIDs": {"-1": ["x"], "0": ["y"]},
                "AllocResp": ByteString(response.encode_to_vec()),
            }],
            "RegisteredDevices": {"acme.com/a": null},
        }});
        let checkpoint = Checkpoint::parse(file.to_string().as_bytes()).unwrap();
        let Assignment { admission, our_devices, .. } = &checkpoint.assignments[0];
        assert_eq!(admission.ids, ["x", "y"]);
        assert_eq!(admission.cdi_devices, ["acme.com/a=1", "acme.com/a=2"]);
        assert_eq!((our_devices, checkpoint.registered["acme.com/a"].len()), (&None, 0));
        assert!(Checkpoint::parse(b"{}").is_err(), "another format is not an empty checkpoint");
    }
}
