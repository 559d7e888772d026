//! Generates the telemetry token, once. The chart's Secret has none, so that the chart renders the
//! same every time.
//!
//! The Secret also keeps a copy of the token. A client-side apply removes a key that has left the
//! manifest, whoever else owns it, and the copy then restores the value that the readers have.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use polydra_api::node_status::TOKEN_SECRET;
use polydra_kubernetes::ApiError;
use polydra_kubernetes::watch::cache_by_name;
use polydra_model::{DRIVER, describe};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

const NAME: &str = TOKEN_SECRET.0;
const KEY: &str = TOKEN_SECRET.1;
const COPY_KEY: &str = "copy";
const RETRY: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot read the Secret {NAME}")]
    Read(#[source] ApiError),
    #[error("cannot make a telemetry token")]
    Generate(#[source] io::Error),
    #[error("cannot write the Secret {NAME}")]
    Write(#[source] ApiError),
}

/// Keeps a token in the Secret, and never returns. Every instance may run this, since a write
/// succeeds only on the version of the Secret that was read.
pub async fn run(client: Client) {
    let secrets = Api::default_namespaced(client);
    let named = Config::default().fields(&format!("metadata.name={NAME}"));
    let (mut watched, follow) = cache_by_name(secrets.clone(), named, Some);
    let keep = async {
        loop {
            let secret = watched
                .borrow_and_update()
                .as_ref()
                .and_then(|cached| cached.values().next().cloned());
            let filled = fill(&secrets, secret).await;
            if let Err(error) = &filled {
                tracing::warn!("{}", describe(error));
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

/// Gives the Secret a token if it lacks one. A missing Secret is no error, since the hook also runs
/// before the upgrade that adds it.
pub async fn once(client: Client) -> Result<(), TokenError> {
    let secrets = Api::default_namespaced(client);
    let secret = secrets.get_opt(NAME).await.map_err(|error| TokenError::Read(error.into()))?;
    fill(&secrets, secret).await
}

async fn fill(secrets: &Api<Secret>, secret: Option<Secret>) -> Result<(), TokenError> {
    let Some(Secret { metadata, data, .. }) = secret else { return Ok(()) };
    let stored = |key: &str| data.as_ref()?.get(key).filter(|value| !value.0.is_empty());
    let token = match (stored(KEY), stored(COPY_KEY)) {
        (Some(token), Some(copy)) if token == copy => return Ok(()),
        (Some(token), _) | (None, Some(token)) => token.clone(),
        (None, None) => generate().await.map_err(TokenError::Generate)?,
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
    written.map(drop).map_err(|error| TokenError::Write(error.into()))
}

async fn generate() -> io::Result<ByteString> {
    let read_random = || {
        let mut bytes = [0; 32];
        File::open("/dev/urandom")?.read_exact(&mut bytes).map(|()| bytes)
    };
    let bytes = spawn_blocking(read_random).await??;
    Ok(ByteString(bytes.map(|byte| format!("{byte:02x}")).concat().into_bytes()))
}

#[cfg(test)]
mod tests {
    use polydra_test_support::ApiServer;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::NAMESPACE;

    /// The data that is written to a Secret which has this data, if anything is.
    async fn written(data: Value) -> Option<Value> {
        let server = ApiServer::new();
        let metadata = json!({"namespace": NAMESPACE, "name": NAME});
        server.insert("secrets", json!({"metadata": metadata, "data": data}));
        let version_read = server.list("secrets")[0]["metadata"]["resourceVersion"].clone();
        once(server.client(NAMESPACE)).await.unwrap();
        let write = server.requests().into_iter().find(|request| request.is_write())?;
        assert_eq!(write.body["metadata"]["resourceVersion"], version_read);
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
