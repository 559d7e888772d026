//! The fields of JSON output that releases have had.

use polydra_compatibility::{assert_kept, fields};

use super::*;

#[test]
fn every_json_field_remains() {
    let cluster = Cluster::with_operator(&["a"]);
    cluster.run_old_pod("a");
    let of = |flags: &str| {
        let args = format!("--to=device-plugin -o=json {flags}");
        let output = cluster.spawn(&args).wait_with_output().unwrap();
        fields(&format!("{flags} "), &serde_json::from_slice(&output.stdout).unwrap())
    };
    assert_kept("json/migrate", &["--dry-run", "--yes"].into_iter().flat_map(of).collect());
}
