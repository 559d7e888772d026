//! NVIDIA's real control daemon and server, as far as they go with no GPU. The supervisor starts
//! them from the agent's own description, and the stand-in must do as they do.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use polydra_sim::nvidia::real_driver;
use rustix::process::{WaitOptions, waitpid};
use serde_json::Value;

use super::*;

/// Runs the control program with the service's variables, and returns all that it said.
fn control(service: &Value, args: &[&str], user: u32, input: &str) -> String {
    let mut command = Command::new(service["daemon"]["program"].as_str().unwrap());
    let env = service["env"].as_object().unwrap();
    command.args(args).env_clear().uid(user);
    command.envs(env.iter().map(|(name, value)| (name, value.as_str().unwrap())));
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    // A program that finds no daemon ends without reading.
    drop(writeln!(child.stdin.take().unwrap(), "{input}"));
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    format!("{args:?} as {user}: {input} -> {said:?}, {}", output.status)
}

/// Stops the supervisor, and waits for the step that it has begun. The real daemon drops one caller
/// when the next connects, so the supervisor's steps would take answers away from the test.
fn freeze(supervisor: &Supervisor) {
    let id = Pid::from_child(&supervisor.process);
    kill_process(id, Signal::STOP).unwrap();
    waitpid(Some(id), WaitOptions::UNTRACED).unwrap();
    let is_step = |dir: &PathBuf| {
        let read = |name| fs::read_to_string(dir.join(name)).unwrap_or_default();
        let words = read("cmdline");
        read("status").contains(&format!("PPid:\t{}\n", supervisor.process.id()))
            && !words.is_empty()
            && !words.contains("\0-f\0")
    };
    let all = || fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    wait_until("the last step to end", || !all().any(|dir| is_step(&dir)));
}

/// What the daemon on this node does with each of our commands, and with those that shaped them.
fn transcript(node: &mut SimulatedNode) -> Vec<String> {
    fs::set_permissions(node.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let supervisor = Supervisor::start(node);
    node.start(None);
    // This waits for the agent to answer.
    assert_eq!(node.unprepare("none"), Outcome::Done);
    let prepare = node.begin_prepare(&node.claim(&replica(0), json!({})));
    // Every step before this one has passed, and the server has found no GPU.
    let status_file = run_dir(node).join("status");
    let status = || fs::read_to_string(&status_file).unwrap_or_default();
    wait_for("the server's failure", status, |status| status.contains("get_server_"));
    prepare.abort();
    node.stop();
    freeze(&supervisor);
    let service: Value = serde_json::from_slice(&fs::read(service_file(node)).unwrap()).unwrap();
    assert_eq!(service["daemon"]["args"], json!(["-f"]));

    let as_root = |input: &str| control(&service, &[], 0, input);
    let mut lines = vec![as_root("get_default_active_thread_percentage")];
    wait_until("no server", || as_root("get_server_list").contains(r#"-> """#));
    let steps = service["start"].as_array().unwrap().iter().chain([&service["probe"]]);
    let inputs = steps.map(|step| step["input"].as_str().unwrap().replace("{}", "1"));
    // A server that is starting would be listed for a moment.
    let is_repeatable = |input: &String| !input.is_empty() && !input.starts_with("start_server");
    lines.extend(inputs.filter(is_repeatable).map(|input| as_root(&input)));
    let lift = "set_default_active_thread_percentage 100";
    lines.extend([
        as_root("no_such_command"),
        as_root("set_default_active_thread_percentage 0"),
        control(&service, &[], 1000, lift),
        control(&service, &[], 1000, "quit"),
        as_root(lift),
        control(&service, &["-f"], 0, ""),
        control(&service, &["-f", "-M"], 0, "get_default_active_thread_percentage"),
    ]);
    let sockets = fs::read_dir(run_dir(node).join("sockets")).unwrap().map(Result::unwrap);
    let mut kinds =
        Vec::from_iter(sockets.map(|file| {
            format!("{:?} {:o}", file.file_name(), file.metadata().unwrap().mode() >> 12)
        }));
    kinds.sort();
    lines.extend(kinds);

    // A daemon that is killed leaves its files, and the next one starts among them.
    mps::processes(&node.tree)[0].iter().for_each(|dir| kill(dir));
    wait_until("the daemon to die", || mps::processes(&node.tree)[0].is_empty());
    kill_process(Pid::from_child(&supervisor.process), Signal::CONT).unwrap();
    let is_new = || mps::processes(&node.tree)[0].len() == 1 && status().contains("get_server_");
    wait_until("a new daemon", is_new);
    freeze(&supervisor);
    lines.push(as_root("get_default_active_thread_percentage"));

    // The real program's exit status varies with the state of its server, and is not used.
    as_root(service["stop"][1]["input"].as_str().unwrap());
    wait_until("the daemon to end", || mps::processes(&node.tree)[0].is_empty());
    lines.push(as_root("get_server_list"));
    lines
}

#[test]
fn the_stand_in_does_with_our_commands_what_the_real_daemon_does() {
    let Some(packages) = real_driver::packages() else { return };
    let Some((mut real, mut stand_in)) = equipped(&[h100()]).zip(equipped(&[h100()])) else {
        return;
    };
    for path in mps::PROGRAMS {
        real.tree.executable(path, &fs::read(packages.join(path)).unwrap()).unwrap();
    }
    nvidia::set_faults(&stand_in.tree, "simAdmitsProcess 6").unwrap();
    let seen = transcript(&mut real);
    println!("{}", seen.join("\n"));
    assert!(seen[0].contains("33.3"), "{seen:?}");
    assert_eq!(transcript(&mut stand_in), seen);
}
