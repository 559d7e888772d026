//! The cloud's metadata server, the last source of slice facts.

use std::time::Duration;

use polydra_model::host::fact;
use polydra_model::{Host, Labels};
use serde_json::json;
use ureq::Agent;
use ureq::http::uri::Authority;

use super::facts::Facts;
use crate::common::Shared;

const ON_COMPUTE_ENGINE: &str = "metadata.google.internal";
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct TpuFlags {
    /// Where a host with a TPU asks about its slice, or `none` [default: Google's own, on Compute
    /// Engine only]
    #[arg(long, env = "POLYDRA_TPU_METADATA_ADDRESS", value_name = "HOST[:PORT]")]
    #[arg(value_parser = address)]
    tpu_metadata_address: Option<String>,
}

fn address(text: &str) -> Result<String, &'static str> {
    text.parse::<Authority>()
        .map(|_| text.to_owned())
        .map_err(|_| "expected HOST, HOST:PORT or none")
}

pub struct Metadata {
    address: Option<String>,
    /// The first answer is kept, because an instance's slice is fixed for its life.
    answer: Shared<Option<Facts>>,
}

impl Metadata {
    pub fn new(flags: &TpuFlags) -> Self {
        Self { address: flags.tpu_metadata_address.clone(), answer: Shared::default() }
    }

    pub fn facts(&self, host: &Host) -> Result<Facts, String> {
        let machine = fact(&host.path("/sys/class/dmi/id/product_name"));
        let usual =
            machine.filter(|name| name == "Google Compute Engine").map(|_| ON_COMPUTE_ENGINE);
        let Some(address) = self.address.as_deref().or(usual).filter(|address| *address != "none")
        else {
            return Ok(Facts::default());
        };
        if let Some(facts) = self.answer.lock().clone() {
            return Ok(facts);
        }
        let facts = ask(host, address).map_err(|cause| {
            format!("cannot ask the metadata server at {address} about this host's slice: {cause}")
        })?;
        *self.answer.lock() = Some(facts.clone());
        Ok(facts)
    }
}

fn ask(host: &Host, address: &str) -> Result<Facts, ureq::Error> {
    let config = Agent::config_builder().timeout_global(Some(TIMEOUT)).proxy(None).max_redirects(0);
    let agent = Agent::from(config.build());
    let get = |key: &str| {
        let url = format!("http://{address}/computeMetadata/v1/instance/attributes/{key}");
        let answer = match agent.get(url).header("Metadata-Flavor", "Google").call() {
            Err(ureq::Error::StatusCode(404)) => Ok(String::new()),
            answer => answer?.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_string(),
        };
        host.record_answer("tpu-metadata", || match &answer {
            Ok(text) => json!({key: text}),
            Err(cause) => json!({"error": format!("{key}: {cause}")}),
        });
        answer
    };
    let pair =
        |label: &str| label.trim().split_once('=').map(|(key, value)| (key.into(), value.into()));
    let labels: Labels = get("kube-labels")?.split(',').filter_map(pair).collect();
    let mut facts = Facts::of_tpu_env(&get("tpu-env")?).or_labels(&labels);
    if facts.slice.is_none() {
        // Outside GKE, a slice's hosts know one another by this list.
        facts.slice = Some(get("worker-network-endpoints")?.trim().to_owned())
            .filter(|list| !list.is_empty());
    }
    Ok(facts)
}
