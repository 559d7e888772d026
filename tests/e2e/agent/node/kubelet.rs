//! Does to the agent what a kubelet would: accepts it, and asks it to prepare and unprepare claims.

use polydra_proto::dra::v1::dra_plugin_client::DraPluginClient;
use polydra_proto::dra::v1::{Claim, NodePrepareResourcesRequest, NodeUnprepareResourcesRequest};
use polydra_proto::registration::RegistrationStatus;
use polydra_proto::registration::registration_client::RegistrationClient;
use polydra_test_support::wait_for;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::simulated::SimulatedNode;

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Done,
    Refused(String),
    Killed,
}

impl SimulatedNode {
    /// Makes a claim that is allocated the device, and returns its UID.
    pub fn claim(&self, device: &str, settings: Value) -> String {
        let uid = format!("{:08x}-0000-4000-8000-000000000000", fastrand::u32(..));
        self.claims.allocate(&uid, &[device], &settings);
        uid
    }

    pub fn prepare(&mut self, uid: &str) -> Outcome {
        self.call(uid, async |mut client, claims| {
            let answer = client.node_prepare_resources(NodePrepareResourcesRequest { claims });
            Some(answer.await.ok()?.into_inner().claims.remove(uid)?.error)
        })
    }

    pub fn unprepare(&mut self, uid: &str) -> Outcome {
        self.call(uid, async |mut client, claims| {
            let answer = client.node_unprepare_resources(NodeUnprepareResourcesRequest { claims });
            Some(answer.await.ok()?.into_inner().claims.remove(uid)?.error)
        })
    }

    #[track_caller]
    pub fn hold(&mut self, device: &str) -> String {
        let uid = self.claim(device, json!({}));
        assert_eq!(self.prepare(&uid), Outcome::Done);
        uid
    }

    /// Why a new claim cannot have the device.
    #[track_caller]
    pub fn refusal_of(&mut self, device: &str) -> String {
        match self.prepare(&self.claim(device, json!({}))) {
            Outcome::Refused(cause) => cause,
            outcome => panic!("{device}: {outcome:?}"),
        }
    }

    /// Prepares a claim whose class has a config with these fields. Returns its UID, or why it is
    /// refused.
    pub fn hold_through_class(&mut self, device: &str, fields: Value) -> Result<String, String> {
        let uid = self.claim(device, json!({}));
        self.claims.configure_in_class(&uid, fields);
        match self.prepare(&uid) {
            Outcome::Done => Ok(uid),
            Outcome::Refused(cause) => Err(cause),
            Outcome::Killed => panic!("the agent was killed"),
        }
    }

    /// Starts a call to an agent that already answers. [`finish`](Self::finish) waits for it.
    pub fn begin_prepare(&self, uid: &str) -> JoinHandle<String> {
        let (mut client, claims) = (self.client(), vec![claim_of(uid)]);
        self.runtime.spawn(async move {
            let answer = client.node_prepare_resources(NodePrepareResourcesRequest { claims });
            answer.await.unwrap().into_inner().claims.into_values().next().unwrap().error
        })
    }

    pub fn begin_unprepare(&self, uid: &str) -> JoinHandle<String> {
        let (mut client, claims) = (self.client(), vec![claim_of(uid)]);
        self.runtime.spawn(async move {
            let answer = client.node_unprepare_resources(NodeUnprepareResourcesRequest { claims });
            answer.await.unwrap().into_inner().claims.into_values().next().unwrap().error
        })
    }

    pub fn finish(&self, call: JoinHandle<String>) -> Outcome {
        let error = self.runtime.block_on(call).unwrap();
        if error.is_empty() { Outcome::Done } else { Outcome::Refused(error) }
    }

    fn client(&self) -> DraPluginClient<tonic::transport::Channel> {
        let socket = self.plugin_path("polydra.dev@dra.sock");
        DraPluginClient::new(self.runtime.block_on(polydra_proto::connect(&socket)).unwrap())
    }

    /// Accepts the agent as a kubelet does. Until then the agent repairs nothing.
    pub fn register(&self) {
        let socket = self.path("kubelet/plugins_registry/polydra.dev@reg.sock");
        let accept = async || {
            let mut client = RegistrationClient::new(polydra_proto::connect(&socket).await.ok()?);
            let status = RegistrationStatus { plugin_registered: true, error: String::new() };
            client.notify_registration_status(status).await.ok().map(drop)
        };
        wait_for("the registration socket", || self.runtime.block_on(accept()), Option::is_some);
    }

    /// Writes the kubelet's checkpoint.
    pub fn kubelet_has_prepared(&self, uid: &str, device: &str) {
        let name = format!("polydra.dev/device=claim_{uid}_{device}");
        let devices = json!([{"RequestNames": ["gpu"], "CDIDeviceIDs": [name]}]);
        let claim = json!({
            "ClaimUID": uid, "ClaimName": uid, "Namespace": "default",
            "DriverState": {"polydra.dev": {"Devices": devices}},
        });
        let checkpoint = json!({"Data": json!({"ClaimInfoStateList": [claim]}).to_string()});
        // The agent looks for it under the node's root.
        self.tree
            .write(
                self.path("kubelet/dra_manager_state").strip_prefix("/").unwrap(),
                checkpoint.to_string(),
            )
            .unwrap();
    }

    /// Makes the call again and again, until the agent answers or is dead.
    fn call(
        &mut self,
        uid: &str,
        ask: impl AsyncFn(DraPluginClient<tonic::transport::Channel>, Vec<Claim>) -> Option<String>,
    ) -> Outcome {
        let claim = claim_of(uid);
        let socket = self.plugin_path("polydra.dev@dra.sock");
        let attempt = || {
            let error = self.runtime.block_on(async {
                let client = DraPluginClient::new(polydra_proto::connect(&socket).await.ok()?);
                ask(client, vec![claim.clone()]).await
            });
            match error {
                Some(error) if error.is_empty() => Some(Outcome::Done),
                Some(error) => Some(Outcome::Refused(error)),
                None => self.is_killed().then_some(Outcome::Killed),
            }
        };
        wait_for("an answer", attempt, Option::is_some).unwrap()
    }
}

fn claim_of(uid: &str) -> Claim {
    Claim { namespace: "default".into(), name: uid.into(), uid: uid.into() }
}
