//! Software stacks.

use serde_json::json;

use crate::*;

#[test]
fn a_device_carries_the_first_stack_that_it_matches_in_all_five_components() {
    let (_dir, tree) = simulate("mi300x-x8");
    tree.write("usr/lib/os-release", "NAME=Ubuntu\nPRETTY_NAME=\"Ubuntu 22.04.5 LTS\"\n").unwrap();
    let stacks = config(
        &tree,
        "stacks:
  - {name: other-model, devices: {model: h100}, kernel: '*'}
  - {name: a-prefix-is-no-match, driver: 6.12}
  - {name: only-a-star-is-special, driver: '6.12.1[0-9]'}
  - {name: whole, os: Ubuntu 22.04*, kernel: 6.8.0-*-generic, driver: 6.12.12,
     firmware: 113-M3000100-102, containerRuntime: 'containerd://1.7.*'}
  - {name: loose, kernel: 6.*}",
    );
    let found = Found::at(tree.root(), &[&stacks, "--container-runtime=containerd://1.7.24"]);
    assert_eq!(found.column("stack"), vec![json!("whole"); 8]);
    found.assert_no_problems();
    assert_eq!(Found::at(tree.root(), &[&stacks]).column("stack"), vec![json!("loose"); 8]);
}

#[test]
fn a_device_in_no_stack_stays_healthy_and_is_told_how_it_differs_from_the_nearest() {
    let (_dir, tree) = simulate("mi300x-x8");
    let found = Found::configured(
        &tree,
        "stacks:
  - {name: far, os: '*', kernel: 5.*, driver: 5.*}
  - {name: near, os: '*', kernel: 6.*, driver: 6.10}",
    );
    assert_eq!((found.column("stack"), found.unhealthy()), (vec![json!(""); 8], vec![]));
    assert_eq!(
        found.0["problems"][0]["message"],
        concat!(
            r#"is in no stack; the nearest is near, but os is unknown, not "*"; "#,
            r#"driver is "6.12.12", not "6.10""#
        )
    );
    Found::configured(&tree, "stacks: [{name: a, devices: {model: h100}, kernel: 5.*}]")
        .assert_no_problems();
}

#[test]
fn an_exclusion_can_ask_for_the_stack() {
    let (_dir, tree) = simulate("mi300x-x8");
    let fields = "exclude: [{stack: ''}]
stacks: [{name: a, devices: {id: e3aa140f9a5f9e05}, kernel: 6.*}]";
    assert_eq!(Found::configured(&tree, fields).names(), ["amd-0000-05-00-0"]);
}
