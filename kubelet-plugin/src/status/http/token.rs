//! Decides who may read telemetry and the names of tenants.
//!
//! Any pod can reach the agent's port, so those need a shared token, which RBAC guards as a Secret.
//! The caller's Kubernetes token would not do: the API server's proxy does not pass it on, and no
//! agent should be handed one.

use std::path::PathBuf;

use axum::http::{HeaderMap, header};
use polydra_api::node_status::TOKEN_HEADER;
use sha2::{Digest, Sha256};

#[derive(Debug, PartialEq, Eq)]
pub enum Caller {
    /// The request has the token, or none is required.
    Authorized,
    /// The request has no token.
    Anonymous,
    WrongToken,
}

/// The path of the file that holds the token. With no path, every caller is authorized. If the file
/// is missing or empty, no caller is.
#[derive(Clone)]
pub struct Token(pub Option<PathBuf>);

impl Token {
    /// Checks a request's token. This blocks: it reads the file each time, so that the token can be
    /// replaced while the agent runs.
    pub fn identify(&self, headers: &HeaderMap) -> Caller {
        let Some(path) = &self.0 else { return Caller::Authorized };
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let bearer = text(header::AUTHORIZATION.as_str())
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let Some(given) = text(TOKEN_HEADER).or(bearer.map(|(_, token)| token)) else {
            return Caller::Anonymous;
        };
        let expected = std::fs::read_to_string(path).unwrap_or_default();
        // Digests are compared, so that the time taken reveals nothing about the token.
        let [given, wanted] = [given, &expected].map(|token| Sha256::digest(token.trim()));
        if !expected.trim().is_empty() && given == wanted {
            Caller::Authorized
        } else {
            Caller::WrongToken
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_files_present_token_is_authorized() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("token");
        let identify = |name: &'static str, value: &str| {
            let mut headers = HeaderMap::new();
            headers.insert(name, value.parse().unwrap());
            Token(Some(path.clone())).identify(&headers)
        };
        assert_eq!(identify(TOKEN_HEADER, ""), Caller::WrongToken);
        std::fs::write(&path, "one\n").unwrap();
        assert_eq!(identify(TOKEN_HEADER, "one"), Caller::Authorized);
        assert_eq!(identify("authorization", "Bearer one"), Caller::Authorized);
        assert_eq!(identify("authorization", "Basic one"), Caller::Anonymous);
        assert_eq!(identify("accept", "one"), Caller::Anonymous);
        std::fs::write(&path, "two").unwrap();
        assert_eq!(identify(TOKEN_HEADER, "one"), Caller::WrongToken);
        assert_eq!(Token(None).identify(&HeaderMap::new()), Caller::Authorized);
    }
}
