//! Who may read telemetry and tenants' names. Any pod can reach the port, so they take a token,
//! which RBAC guards as a Secret. A token of the caller's own would not do: the API server's proxy
//! does not pass it on, and no agent should be handed one.

use std::path::PathBuf;

use axum::http::{HeaderMap, header};
use polydra_api::node_status::TOKEN_HEADER;
use sha2::{Digest, Sha256};

#[derive(Debug, PartialEq, Eq)]
pub enum Caller {
    Reader,
    Anonymous,
    /// With a token that is not the one.
    Mistaken,
}

/// Without a file everyone is a reader. With one that is absent or empty, nobody is.
pub struct Token(pub Option<PathBuf>);

impl Token {
    /// The file is read each time, so that the token can be replaced.
    pub fn judge(&self, headers: &HeaderMap) -> Caller {
        let Some(path) = &self.0 else { return Caller::Reader };
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let bearer = text(header::AUTHORIZATION.as_str())
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let Some(given) = text(TOKEN_HEADER).or(bearer.map(|(_, token)| token)) else {
            return Caller::Anonymous;
        };
        let expected = std::fs::read_to_string(path).unwrap_or_default();
        // By digest, so that the time taken tells nothing of the token.
        let [given, wanted] = [given, &expected].map(|token| Sha256::digest(token.trim()));
        if !expected.trim().is_empty() && given == wanted {
            Caller::Reader
        } else {
            Caller::Mistaken
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_files_present_token_makes_a_reader() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("token");
        let judge = |name: &'static str, value: &str| {
            let mut headers = HeaderMap::new();
            headers.insert(name, value.parse().unwrap());
            Token(Some(path.clone())).judge(&headers)
        };
        assert_eq!(judge(TOKEN_HEADER, ""), Caller::Mistaken);
        std::fs::write(&path, "one\n").unwrap();
        assert_eq!(judge(TOKEN_HEADER, "one"), Caller::Reader);
        assert_eq!(judge("authorization", "Bearer one"), Caller::Reader);
        assert_eq!(judge("authorization", "Basic one"), Caller::Anonymous);
        assert_eq!(judge("accept", "one"), Caller::Anonymous);
        std::fs::write(&path, "two").unwrap();
        assert_eq!(judge(TOKEN_HEADER, "one"), Caller::Mistaken);
        assert_eq!(Token(None).judge(&HeaderMap::new()), Caller::Reader);
    }
}
