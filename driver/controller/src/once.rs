//! `--once`, which the chart runs as a hook. It does the writes that must precede an upgrade, and
//! those that a cluster needs even if it runs no controller.

use kube::Client;
use polydra_kubernetes::{ApiError, ResourceApi};
use polydra_model::describe;

use crate::extended::names::{self, NamingError};
use crate::token::{self, TokenError};

const MAX_ATTEMPTS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Discovery(ApiError),
    #[error(transparent)]
    Naming(#[from] NamingError),
}

impl HookError {
    /// Whether someone else wrote the object between our read and our write.
    fn is_conflict(&self) -> bool {
        match self {
            Self::Token(TokenError::Write(error))
            | Self::Naming(NamingError::Write(error) | NamingError::TakeOver(error)) => {
                error.is_conflict()
            }
            _ => false,
        }
    }
}

/// A running controller may be making the same writes, so after a conflict the hook starts again.
pub async fn run(client: Client, makes_token: bool) -> Result<(), HookError> {
    for _ in 1..MAX_ATTEMPTS {
        match attempt(&client, makes_token).await {
            Err(error) if error.is_conflict() => tracing::info!("{}", describe(&error)),
            outcome => return outcome,
        }
    }
    attempt(&client, makes_token).await
}

async fn attempt(client: &Client, makes_token: bool) -> Result<(), HookError> {
    if makes_token {
        token::once(client.clone()).await?;
    }
    match ResourceApi::discover(client.clone()).await {
        Ok(api) => Ok(names::once(&api.all("DeviceClass")).await?),
        Err(ApiError::NotServed) => Ok(()),
        Err(error) => Err(HookError::Discovery(error)),
    }
}

#[cfg(test)]
mod tests {
    use polydra_test_support::{ApiServer, Reply};
    use serde_json::json;

    use super::*;
    use crate::testing::NAMESPACE;

    #[tokio::test]
    async fn only_a_conflict_is_tried_again() {
        for (code, writes, succeeds) in [(409, 2, true), (403, 1, false)] {
            let server = ApiServer::new();
            let metadata = json!({"namespace": NAMESPACE, "name": "polydra-telemetry"});
            server.insert("secrets", json!({"metadata": metadata}));
            let mut failure = Some(Reply::error(code));
            server.hook(move |request| failure.take_if(|_| request.is_write()));
            assert_eq!(run(server.client(NAMESPACE), true).await.is_ok(), succeeds);
            assert_eq!(
                server.requests().iter().filter(|request| request.is_write()).count(),
                writes
            );
        }
    }
}
