//! The metrics of shares whose memory is limited. The driver accounts for no other share.

use polydra_api::node_status::ShareTelemetry;

use super::page::{Labels, Page, labels};
use super::pods::{ClaimName, PodsByClaim};
use super::rows::Row;

/// Adds a series for each holder of such a share. `shares_of` looks a device up by its name.
pub fn add<'a>(
    page: &mut Page,
    rows: &[Row],
    pods: &PodsByClaim,
    shares_of: impl Fn(&str) -> &'a [ShareTelemetry],
) {
    let series = |measure: fn(&ShareTelemetry) -> Option<u64>| {
        let shares = rows.iter().flat_map(|row| {
            shares_of(row.name()).iter().filter_map(move |share| {
                Some((holder_labels(row, &share.uid, pods)?, measure(share)? as f64))
            })
        });
        Vec::from_iter(shares)
    };
    let used = series(|share| share.memory_used_bytes);
    page.gauge("polydra_share_memory_used_bytes", "Memory that a share's containers use", used);
    let limit = series(|share| share.memory_limit_bytes);
    page.gauge("polydra_share_memory_limit_bytes", "Memory that they may use", limit);
}

/// Returns `None` if the holder has ended since the reading, or is not known by name yet. A claim
/// has a `pod` only while exactly one pod uses it.
fn holder_labels(row: &Row, uid: &str, pods: &PodsByClaim) -> Option<Labels> {
    let holder = row.status.holders.iter().find(|holder| holder.uid == uid)?;
    let claim = ClaimName { namespace: holder.namespace.clone(), name: holder.claim.clone() };
    let pod = match pods.get(&claim).map(Vec::as_slice) {
        Some([only]) => only,
        _ => &holder.pod,
    };
    let names = [("namespace", &*holder.namespace), ("pod", pod), ("claim", &holder.claim)];
    Some(labels(&row.labels_as(row.name()), names))
}
