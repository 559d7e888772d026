//! A cluster without DRA has no running controller to make the telemetry token.

use crate::harness::*;

#[test]
fn an_install_without_dra_has_a_token_and_an_upgrade_keeps_it() {
    let _case = Case::new();
    let token = || get(&["-n=polydra", "secret/polydra-telemetry"])["data"]["token"].take();
    let first = token();
    assert!(first.as_str().is_some_and(|encoded| encoded.len() > 80), "{first}");
    helm_upgrade(&[]);
    assert_eq!(token(), first);
}
