//! The fields of JSON output that releases have had.

use polydra_compatibility::{assert_kept, fields};

use super::*;
use crate::fleets::mixed;

#[test]
fn every_json_field_remains() {
    let cluster = Cluster::new(mixed());
    let usage = ["class", "model", "node", "namespace"].map(|by| format!("usage --by {by}"));
    let others = ["devices", "top -n team", "topology a", "topology b", "doctor"];
    let all = others.into_iter().chain(usage.iter().map(String::as_str));
    let of = |args: &str| fields(&format!("{args} "), &cluster.json(args));
    assert_kept("json/fleet", &all.flat_map(of).collect());
}
