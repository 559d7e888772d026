//! The kubelet's plugin registration service, which tells it our name and our DRA socket.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use polydra_model::DRIVER;
use polydra_proto::registration::registration_server::Registration;
use polydra_proto::registration::{
    InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
};
use tonic::{Request, Response, Status};

use crate::state::checks::{Check, Checks};

/// The gRPC services on the DRA socket. Of each, the newest version comes first.
const SERVICES: [&str; 4] =
    ["v1.DRAPlugin", "v1beta1.DRAPlugin", "v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth"];
/// A running kubelet calls within a second or two.
const CALL_DEADLINE: Duration = Duration::from_secs(10);

pub struct Service {
    /// The path of the DRA socket.
    pub endpoint: PathBuf,
    pub checks: Arc<Checks>,
}

#[tonic::async_trait]
impl Registration for Service {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        Ok(Response::new(PluginInfo {
            r#type: "DRAPlugin".into(),
            name: DRIVER.into(),
            endpoint: self.endpoint.display().to_string(),
            supported_versions: SERVICES.map(Into::into).into(),
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        let status = request.into_inner();
        let outcome = if status.plugin_registered {
            Ok(())
        } else {
            Err(format!("the kubelet refused the plugin: {}", status.error))
        };
        self.checks.set(Check::Registration, outcome);
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

/// Fails the registration check if the kubelet does not call in time, which is the only sign of a
/// kubelet that watches another directory.
pub async fn report_if_never_called(socket: PathBuf, checks: Arc<Checks>) -> anyhow::Result<()> {
    tokio::time::sleep(CALL_DEADLINE).await;
    if !checks.is_set(Check::Registration) {
        let advice = "check that it runs with DRA on, and that --kubelet-dir (chart value \
                      kubeletDir) is its --root-dir";
        checks.set(
            Check::Registration,
            Err(format!("the kubelet has not called {}; {advice}", socket.display())),
        );
    }
    std::future::pending().await
}
