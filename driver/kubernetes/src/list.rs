//! Reads a whole collection, page by page, as any type.
//!
//! The API server answers 410 once it has compacted the version that a list's first page was of.
//! Pages of two versions would make no consistent list, so the list then starts again.

use std::fmt;

use kube::api::ListParams;
use kube::core::{ListMeta, Request};
use kube::{Api, Client, Resource};
use serde::de::{DeserializeOwned, Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::error::ApiError;

const SMALL_PAGE: u32 = 500;
/// The API server has a first page in its cache, but may read later ones from etcd, or find them by
/// going through all that is left. With this size most kinds of the largest cluster fit in one.
const LARGE_PAGE: u32 = 10_000;
/// How often a list may start again. One that always outlives its token must still end.
const MAX_RESTARTS: usize = 3;

/// The URL path of a collection, such as `path("v1", Some("team"), "pods")`.
pub fn path(api_version: &str, namespace: Option<&str>, plural: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let namespace = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    format!("/{root}/{api_version}{namespace}/{plural}")
}

/// Every object of `api` that `params` selects, in small pages.
pub async fn all<K: Clone + Resource + DeserializeOwned>(
    api: &Api<K>,
    params: ListParams,
) -> Result<Vec<K>, ApiError> {
    filtered(&api.clone().into_client(), api.resource_url(), params, |_| true).await
}

/// The objects at `path` that `keep` accepts. Only one small page is in memory at a time.
pub async fn filtered<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    params: ListParams,
    keep: impl Fn(&T) -> bool,
) -> Result<Vec<T>, ApiError> {
    let decode = |page: Vec<u8>| Ok(Vec::from_iter(items(&page)?.into_iter().filter(&keep)));
    let pages = pages(client, path, params.limit(SMALL_PAGE), decode).await?;
    Ok(pages.into_iter().flatten().collect())
}

/// Every object at `path`, as fast as possible. The pages are large, and each is decoded on
/// another thread while the next is on its way.
pub async fn in_parallel<T: DeserializeOwned + Send + 'static>(
    client: &Client,
    path: &str,
    params: ListParams,
) -> Result<Vec<T>, ApiError> {
    let decode = |page: Vec<u8>| Ok(tokio::task::spawn_blocking(move || items::<T>(&page)));
    let mut objects = Vec::new();
    for decoding in pages(client, path, params.limit(LARGE_PAGE), decode).await? {
        objects.extend(decoding.await.map_err(serde_json::Error::custom)??);
    }
    Ok(objects)
}

/// What `decode` makes of each page of one consistent list.
async fn pages<P>(
    client: &Client,
    path: &str,
    mut params: ListParams,
    decode: impl Fn(Vec<u8>) -> serde_json::Result<P>,
) -> Result<Vec<P>, ApiError> {
    let (mut decoded, mut restarts) = (Vec::new(), 0);
    loop {
        match fetch(client, path, &params).await {
            Err(ApiError::Refused { code: 410, .. }) if restarts < MAX_RESTARTS => {
                restarts += 1;
                decoded.clear();
                params.continue_token = None;
            }
            page => {
                let page = page?;
                params.continue_token = continue_token(&page)?;
                decoded.push(decode(page)?);
                if params.continue_token.is_none() {
                    return Ok(decoded);
                }
            }
        }
    }
}

async fn fetch(client: &Client, path: &str, params: &ListParams) -> Result<Vec<u8>, ApiError> {
    let request = Request::new(path).list(params).map_err(kube::Error::BuildRequest)?;
    let body = client.request_stream(request).await?;
    // `read_to_end` would zero the buffer's spare room each time that it has waited.
    let mut page = Vec::new();
    let read = futures::io::copy_buf(body, &mut page).await;
    read.map_err(|error| ApiError::Unreachable(polydra_model::describe(&error)))?;
    Ok(page)
}

fn items<T: DeserializeOwned>(page: &[u8]) -> serde_json::Result<Vec<T>> {
    #[derive(Deserialize)]
    struct Page<T> {
        items: Option<Vec<T>>,
    }
    // Checking the whole page for UTF-8 at once is faster than checking it string by string.
    let text = str::from_utf8(page).map_err(Error::custom)?;
    Ok(serde_json::from_str::<Page<T>>(text)?.items.unwrap_or_default())
}

/// The token for the next page, or `None` if this page is the last.
///
/// A built-in kind has the list's metadata before its items, so this reads only the first bytes,
/// and the next request need not wait for a pass over the whole page. serde_json takes a map that
/// is left unfinished for an error, which is why the metadata is not the visitor's result. Any real
/// error in the rest of the page is found when its items are decoded.
fn continue_token(page: &[u8]) -> serde_json::Result<Option<String>> {
    let mut metadata = None;
    let mut deserializer = serde_json::Deserializer::from_slice(page);
    let read = deserializer.deserialize_map(UpToMetadata(&mut metadata));
    match metadata {
        Some(metadata) => Ok(metadata.continue_.filter(|token| !token.is_empty())),
        None => read.map(|()| None),
    }
}

struct UpToMetadata<'a>(&'a mut Option<ListMeta>);

impl<'de> Visitor<'de> for UpToMetadata<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "metadata" {
                *self.0 = Some(map.next_value()?);
                break;
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_is_found_before_or_after_the_items_and_a_cut_page_is_an_error() {
        let token = |page: &str| continue_token(page.as_bytes()).ok();
        let inner = r#""items": [{"metadata": {"continue": "inner"}}]"#;
        for page in [
            format!(r#"{{"metadata": {{"continue": "a"}}, {inner}}}"#),
            format!(r#"{{{inner}, "metadata": {{"continue": "a"}}}}"#),
        ] {
            assert_eq!(token(&page), Some(Some("a".into())));
        }
        assert_eq!(token(&format!("{{{inner}}}")), Some(None));
        assert_eq!(token(&format!("{{{inner}")), None);
        let cut = r#"{"metadata": {}, "items": [{}"#;
        assert_eq!(token(cut), Some(None));
        assert!(items::<IgnoredAny>(cut.as_bytes()).is_err());
    }
}
