//! The `polydra` command, and the guides' own commands.

use super::*;

/// Runs a script against the cluster, with the `polydra` that `hack/image` built on its path.
fn try_script(script: &str, args: &[&str], input: &str) -> Result<String, String> {
    let script = format!("PATH='{}':$PATH\n{script}", binaries().display());
    let shell = ["run", "timeout", "5m", "bash", "-euo", "pipefail", "-c", &script, "-"];
    try_cluster(&[&shell, args].concat(), input)
}

pub fn polydra(args: &[&str], input: &str) -> Result<String, String> {
    try_script(r#"polydra "$@""#, args, input)
}

/// Runs the block that follows `<!-- step: NAME -->` in a page of the manual. Each variable is
/// `NAME=VALUE`.
pub fn try_step_of(page: &str, name: &str, variables: &[&str]) -> Result<String, String> {
    let guide = std::fs::read_to_string(repo().join("docs").join(page)).unwrap();
    let block = || {
        let rest = guide.split_once(&format!("<!-- step: {name} -->"))?.1;
        Some(rest.trim_start().strip_prefix("```sh\n")?.split_once("```")?.0)
    };
    let block = block().unwrap_or_else(|| panic!("{page} has no step {name}"));
    let script = format!("cd '{}'\ndeclare \"$@\"\n{block}", repo().display());
    try_script(&script, variables, "")
}

pub fn try_guide_step(name: &str, node: Node) -> Result<String, String> {
    try_step_of("migration.md", name, &[&format!("NODE={}", node.name)])
}

#[track_caller]
pub fn guide_step(name: &str, node: Node) -> String {
    let started = std::time::Instant::now();
    let output = try_guide_step(name, node).unwrap_or_else(|error| panic!("{name}: {error}"));
    println!("{name} took {:.0?}", started.elapsed());
    output
}
