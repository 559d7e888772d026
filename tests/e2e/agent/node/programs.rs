//! Programs and processes of the simulated host.

use std::process::Command;

use polydra_sim::Tree;

/// Gives the host a process with this program that has a node open.
pub fn open_in_process(tree: &Tree, process: u32, program: &str, node: &str) {
    tree.symlink(format!("proc/{process}/exe"), format!("/usr/bin/{program}")).unwrap();
    tree.symlink(format!("proc/{process}/fd/3"), tree.path(node)).unwrap();
}

/// Gives the host a program that runs with the host's directory as `/`.
pub fn install_program(tree: &Tree, path: &str, source: &str) {
    tree.write(format!("{path}.c"), source).unwrap();
    let mut compile = Command::new("cc");
    compile.args(["-static", "-o", path, &format!("{path}.c")]).current_dir(tree.root());
    assert!(compile.status().unwrap().success());
}
