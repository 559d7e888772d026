//! A daemon that the host runs.

use std::fs;
use std::process::{Child, Command};

use super::*;

const USUAL_CONFIG: &str = "etc/nvidia-imex/config.cfg";
const SOCKET: &str = "/run/imex.sock";

struct HostDaemon(Child);

impl HostDaemon {
    /// The stand-in is not confined to the simulated host, so it gets a config with whole paths.
    fn start(tree: &Tree) -> Self {
        tree.write("run/peers", ADDRESS).unwrap();
        let root = tree.root().display();
        let config = format!(
            "IMEX_NODE_CONFIG_FILE={root}/run/peers\nIMEX_CMD_UNIX_DOMAIN_PATH={root}{SOCKET}"
        );
        tree.write("run/config", config).unwrap();
        let mut command = Command::new(tree.path(imex::DAEMON));
        let daemon = Self(command.arg("-c").arg(tree.path("run/config")).spawn().unwrap());
        wait_until("the daemon", || !imex::peers(&tree.path(&SOCKET[1..])).is_empty());
        daemon
    }
}

impl Drop for HostDaemon {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

fn write_config(tree: &Tree, path: &str, takes_commands: u8) {
    let config = format!("IMEX_CMD_ENABLED={takes_commands}\nIMEX_CMD_UNIX_DOMAIN_PATH={SOCKET}\n");
    tree.write(path, config).unwrap();
}

/// Adds a process with the daemon's name to the host's `/proc`.
fn add_process(tree: &Tree, id: u32, config: &str, is_on_host: bool) {
    let of_host = fs::read_link(tree.path("proc/1/ns/pid")).unwrap();
    let namespace = if is_on_host { of_host } else { "pid:[1]".into() };
    tree.symlink(format!("proc/{id}/ns/pid"), namespace).unwrap();
    tree.write(format!("proc/{id}/cmdline"), format!("nvidia-imex\0-c\0{config}\0")).unwrap();
    tree.write(format!("proc/{id}/comm"), "nvidia-imex\n").unwrap();
}

#[test]
fn a_host_that_is_set_up_for_a_daemon_gives_a_channel_only_while_that_is_ready() {
    let Some(mut tray) = Tray::new() else { return };
    let tree = Tree::open(tray.node.tree.root());
    tree.write("etc/nvidia-imex/nodes_config.cfg", ADDRESS).unwrap();
    write_config(&tree, USUAL_CONFIG, 0);
    tray.node.start(None);
    let uid = tray.claim(GPU, "one", 7);
    tray.assert_refused(&uid, "set IMEX_CMD_ENABLED=1");
    write_config(&tree, USUAL_CONFIG, 1);
    tray.assert_refused(&uid, "Failed to connect to the IMEX daemon");
    let _daemon = HostDaemon::start(&tree);
    imex::stall(&tree, true).unwrap();
    tray.assert_refused(&uid, "the host's daemon for channels is not ready");
    assert!(!tray.node.record(&uid).exists());

    imex::stall(&tree, false).unwrap();
    assert_eq!(tray.node.prepare(&uid), Outcome::Done);
    assert_eq!(tray.channels_of(&uid), ["channel7"]);
    assert!(!tray.node.spec(&uid).unwrap().to_string().contains("check-service"));
    assert!(!tray.service_file().exists() && tray.label("peer-index").is_null());
}

#[test]
fn a_daemon_with_another_config_is_found_by_its_process_but_ours_and_a_tenants_do_not_count() {
    let Some(mut tray) = Tray::new() else { return };
    let tree = Tree::open(tray.node.tree.root());
    let _supervisor = Supervisor::start(&tray.node);
    add_process(&tree, 70, "/tenant.cfg", false);
    add_process(&tree, 71, "/host/dev/shm/polydra/channels/imex.cfg", true);
    tray.node.start(None);
    let ours = tray.hold(GPU, "one", 7);
    assert!(tray.service_file().exists());
    assert_eq!(tray.node.unprepare(&ours), Outcome::Done);
    tray.await_nothing_left();

    let _daemon = HostDaemon::start(&tree);
    write_config(&tree, "opt/imex.cfg", 1);
    add_process(&tree, 72, "/opt/imex.cfg", true);
    let uid = tray.hold(GPU, "one", 7);
    assert_eq!(tray.channels_of(&uid), ["channel7"]);
    assert!(!tray.service_file().exists());
}
