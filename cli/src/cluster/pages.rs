//! Lists, page by page.

use std::fmt::{self, Debug};

use kube::api::ListParams;
use kube::core::{ListMeta, Request};
use kube::{Api, Client};
use polydra_slices::ApiError;
use serde::de::{DeserializeOwned, Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Access;

const PAGE: u32 = 500;
/// The API server has a first page in its cache. A later one it may read from etcd, or else find by
/// going through all that is left. So most kinds of the largest fleet fit in one.
const LARGE_PAGE: u32 = 10_000;
/// How often a list may start again. One that always outlives its token must still end.
const RESTARTS: usize = 3;

/// Every page of a list.
pub async fn list<K>(api: &Api<K>, params: ListParams) -> Result<Vec<K>, ApiError>
where
    K: Clone + Debug + DeserializeOwned,
{
    restarting(|| list_once(api, params.clone())).await
}

/// Every page of a collection, as any type. A page is decoded while the next is on its way.
pub async fn read_all<T: DeserializeOwned + Send + 'static>(
    client: &Client,
    path: &str,
    params: ListParams,
) -> Result<Access<Vec<T>>, ApiError> {
    restarting(|| read_all_once(client, path, params.clone())).await
}

/// The API server answers 410 once it has compacted the version that the first page was of. Pages
/// of two versions would make no consistent list, so it starts again from the first.
async fn restarting<T, F>(attempt: impl Fn() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    for _ in 0..RESTARTS {
        match attempt().await {
            Err(ApiError::Refused { code: 410, .. }) => {}
            result => return result,
        }
    }
    attempt().await
}

async fn list_once<K>(api: &Api<K>, params: ListParams) -> Result<Vec<K>, ApiError>
where
    K: Clone + Debug + DeserializeOwned,
{
    let (mut all, mut params) = (Vec::new(), params.limit(PAGE));
    loop {
        let page = api.list(&params).await?;
        all.extend(page.items);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(all),
        }
    }
}

async fn read_all_once<T: DeserializeOwned + Send + 'static>(
    client: &Client,
    path: &str,
    params: ListParams,
) -> Result<Access<Vec<T>>, ApiError> {
    let (mut pages, mut params) = (Vec::new(), params.limit(LARGE_PAGE));
    loop {
        let request = Request::new(path).list(&params).map_err(kube::Error::BuildRequest)?;
        let body = match Access::of(client.request_stream(request).await.map_err(ApiError::from))? {
            Access::Read(body) => body,
            Access::Forbidden => return Ok(Access::Forbidden),
            Access::Missing => return Ok(Access::Missing),
        };
        // `read_to_end` would zero the buffer's spare room each time that it has waited.
        let mut page = Vec::new();
        let read = futures::io::copy_buf(body, &mut page).await;
        read.map_err(|error| ApiError::Unreachable(polydra_model::describe(&error)))?;
        let token = next_page(&page)?;
        pages.push(tokio::task::spawn_blocking(move || items(&page)));
        match token {
            Some(token) => params = params.continue_token(&token),
            None => break,
        }
    }
    let mut all = Vec::new();
    for page in pages {
        all.extend(page.await.map_err(serde_json::Error::custom)??);
    }
    Ok(Access::Read(all))
}

fn items<T: DeserializeOwned>(page: &[u8]) -> serde_json::Result<Vec<T>> {
    #[derive(Deserialize)]
    struct Page<T> {
        items: Option<Vec<T>>,
    }
    // Checking the text at once is faster than string by string.
    let text = str::from_utf8(page).map_err(Error::custom)?;
    Ok(serde_json::from_str::<Page<T>>(text)?.items.unwrap_or_default())
}

/// Reads no further than the list's metadata, which a built-in kind has before its items.
fn next_page(page: &[u8]) -> serde_json::Result<Option<String>> {
    let mut found = None;
    let read = serde_json::Deserializer::from_slice(page).deserialize_map(Head(&mut found));
    match found {
        Some(metadata) => Ok(metadata.continue_.filter(|token| !token.is_empty())),
        None => read.map(|()| None),
    }
}

struct Head<'a>(&'a mut Option<ListMeta>);

impl<'de> Visitor<'de> for Head<'_> {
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
    fn the_token_is_found_on_either_side_of_the_items_and_a_cut_page_is_an_error() {
        let token = |page: &str| next_page(page.as_bytes()).ok();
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
