//! Tells the kubelet who we are.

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

/// Newest first.
const SERVICES: [&str; 4] =
    ["v1.DRAPlugin", "v1beta1.DRAPlugin", "v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth"];
/// A running kubelet takes a second or two.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Service {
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

/// A kubelet that watches another directory gives no sign of it.
pub async fn report_silence(socket: PathBuf, checks: Arc<Checks>) -> anyhow::Result<()> {
    tokio::time::sleep(PATIENCE).await;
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
