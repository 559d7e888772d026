//! Makes the telemetry token, once. The chart's Secret has none, so that every rendering is the same.
//!
//! The Secret also keeps a copy. A client-side apply removes a key that has left the manifest whoever
//! else owns it, and the token then comes back with the value that its readers have.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use polydra_api::node_status::TOKEN_SECRET;
use polydra_model::DRIVER;
use tokio::time::sleep;

use crate::store::store;

const NAME: &str = TOKEN_SECRET.0;
const KEY: &str = TOKEN_SECRET.1;
const COPY_KEY: &str = "copy";
const RETRY: Duration = Duration::from_secs(5);

/// Every replica may run this: a write succeeds only on the version that was read.
pub async fn run(client: Client) {
    let secrets = Api::default_namespaced(client);
    let named = Config::default().fields(&format!("metadata.name={NAME}"));
    let (mut watched, follow) = store(secrets.clone(), named, Some);
    let keep = async {
        loop {
            let secret =
                watched.borrow_and_update().as_ref().and_then(|all| all.values().next().cloned());
            let filled = fill(&secrets, secret).await;
            if let Err(error) = &filled {
                tracing::warn!("{error:#}");
            }
            tokio::select! {
                _ = watched.changed() => {}
                () = sleep(RETRY), if filled.is_err() => {}
            }
        }
    };
    tokio::select! {
        () = follow => {}
        () = keep => {}
    }
}

/// Before the upgrade that adds the Secret, there is nothing to do.
pub async fn once(client: Client) -> Result<()> {
    let secrets = Api::default_namespaced(client);
    let secret = secrets.get_opt(NAME).await;
    fill(&secrets, secret.with_context(|| format!("cannot read the Secret {NAME}"))?).await
}

async fn fill(secrets: &Api<Secret>, secret: Option<Secret>) -> Result<()> {
    let Some(Secret { metadata, data, .. }) = secret else { return Ok(()) };
    let stored = |key: &str| data.as_ref()?.get(key).filter(|value| !value.0.is_empty());
    let token = match (stored(KEY), stored(COPY_KEY)) {
        (Some(token), Some(copy)) if token == copy => return Ok(()),
        (Some(token), _) | (None, Some(token)) => token.clone(),
        (None, None) => random().context("cannot make a telemetry token")?,
    };
    let filled = Secret {
        metadata: ObjectMeta {
            resource_version: metadata.resource_version,
            ..ObjectMeta::default()
        },
        data: Some([KEY, COPY_KEY].map(|key| (key.to_owned(), token.clone())).into()),
        ..Secret::default()
    };
    let written =
        secrets.patch(NAME, &PatchParams::apply(DRIVER).force(), &Patch::Apply(filled)).await;
    written.map(drop).with_context(|| format!("cannot write the Secret {NAME}"))
}

fn random() -> std::io::Result<ByteString> {
    let mut bytes = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(ByteString(bytes.map(|byte| format!("{byte:02x}")).concat().into_bytes()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::mock;

    /// What is written to a Secret with this data.
    async fn written(data: Value) -> Option<Value> {
        let secret = json!({"metadata": {"resourceVersion": "7"}, "data": data});
        let (cluster, calls) = mock::cluster(move |_| (200, secret.clone()));
        once(cluster.client).await.unwrap();
        let write = calls.take().into_iter().find(|call| call.method != http::Method::GET)?;
        assert_eq!(write.body["metadata"]["resourceVersion"], "7");
        Some(write.body["data"].clone())
    }

    #[tokio::test]
    async fn a_token_is_made_only_where_there_has_been_none() {
        let made = written(json!({"token": ""})).await.unwrap();
        assert!(made["token"].as_str().unwrap().len() > 80, "{made}");
        assert_ne!(written(Value::Null).await.unwrap()["token"], made["token"]);
        assert_eq!(written(made).await, None);
    }

    #[tokio::test]
    async fn a_token_that_was_given_edited_or_removed_keeps_its_last_value() {
        let (old, new) = ("b2xk", "bmV3");
        for data in
            [json!({"token": new}), json!({"token": new, "copy": old}), json!({"copy": new})]
        {
            assert_eq!(written(data).await, Some(json!({"token": new, "copy": new})));
        }
    }
}
