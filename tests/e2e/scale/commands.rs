//! `devices`, `usage` and `explain`, each in turn with a raw list of what it reads.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kube::config::Kubeconfig;

use crate::api::{CLAIMS, DRA, OURS, PODS};
use crate::controller::CLASS;
use crate::process::{cpu_seconds, ended_cpu_seconds};
use crate::samples::{self, DEVICES};
use crate::{Run, controller, median, objects};

const WAITING: &str = "waiting";

/// What a command took, in seconds of the clock, of its own CPU and of the API server's.
struct Cost {
    wall: f64,
    client: f64,
    server: f64,
}

pub async fn measure(run: &Run, size: usize) -> Result<()> {
    controller::make_classes(run, size).await?;
    // No node has nine, so the whole fleet is searched for it, and then for the nearest that fits.
    run.api.post(CLAIMS, objects::claim(WAITING, CLASS, DEVICES + 1)).await?;
    run.api.post(PODS, objects::pod(WAITING, None)).await?;
    let measured = compare_all(run, size);
    run.api.delete(&format!("{PODS}/{WAITING}")).await?;
    run.api.delete(&format!("{CLAIMS}/{WAITING}")).await?;
    measured
}

fn compare_all(run: &Run, size: usize) -> Result<()> {
    let fleet = [
        "/api/v1/nodes".to_owned(),
        format!("{OURS}/acceleratornodes"),
        format!("{DRA}/resourceslices"),
        format!("{DRA}/resourceclaims"),
    ];
    let classes = [format!("{DRA}/deviceclasses")];
    let waiting = ["/api/v1/pods?fieldSelector=spec.nodeName=".to_owned()];
    let last = format!("{}-job-5", samples::node_name(size - 2));
    let (all, held) = ((size * DEVICES).to_string(), samples::pods(size).to_string());
    println!("  commands: seconds, and of CPU in the client + the API server");
    compare(run, &["devices"], &fleet, &[&last])?;
    compare(run, &["usage"], &[&fleet[..], &classes, &waiting].concat(), &[&all, &held])?;
    let explain = ["explain", WAITING, "-n", "default"];
    compare(run, &explain, &[&fleet[..], &classes].concat(), &[&all, "ask for 8, not 9"])
}

fn compare(run: &Run, args: &[&str], lists: &[String], expected: &[&str]) -> Result<()> {
    let (mut raw, mut ours, output) = (Vec::new(), Vec::new(), run.state.join("output"));
    for _ in 0..run.rounds {
        raw.push(cost(run, lists.iter().map(|path| curl(path)).collect::<Result<_>>()?)?);
        let mut command = Command::new(run.programs.join("polydra"));
        command.args(args).stdout(File::create(&output)?);
        ours.push(cost(run, vec![command])?);
        let text = fs::read_to_string(&output)?;
        ensure!(
            expected.iter().all(|part| text.contains(part)),
            "expected {expected:?} in {output:?}"
        );
    }
    let show = |costs: &[Cost]| {
        let of = |part: fn(&Cost) -> f64| median(costs.iter().map(part));
        format!(
            "{:.2} ({:.2} + {:.2})",
            of(|cost| cost.wall),
            of(|cost| cost.client),
            of(|cost| cost.server)
        )
    };
    let ratio = |part: fn(&Cost) -> f64| {
        median(ours.iter().zip(&raw).map(|(ours, raw)| part(ours) / part(raw)))
    };
    let (wall, cpu) = (ratio(|cost| cost.wall), ratio(|cost| cost.client + cost.server));
    println!(
        "    {:<8} {}, raw {}: {wall:.2} x, {cpu:.2} x the CPU",
        args[0],
        show(&ours),
        show(&raw)
    );
    Ok(())
}

/// One request for the whole list, whose answer is thrown away unread.
fn curl(path: &str) -> Result<Command> {
    let config = Kubeconfig::from_env()?.context("KUBECONFIG is not set")?;
    let config = serde_json::to_value(config)?;
    let setting =
        |pointer| config.pointer(pointer).and_then(|value| value.as_str()).context(pointer);
    let mut command = Command::new("curl");
    command.args(["-q", "--fail", "--silent", "--show-error", "--http1.1", "--noproxy", "*"]);
    // Under its own name, curl would get indented JSON, which is slower.
    command.args(["--user-agent", "scale"]);
    command.args(["--cacert", setting("/clusters/0/cluster/certificate-authority")?]);
    command
        .args(["--header", &format!("Authorization: Bearer {}", setting("/users/0/user/token")?)]);
    command.arg(format!("{}{path}", setting("/clusters/0/cluster/server")?)).stdout(Stdio::null());
    Ok(command)
}

/// Runs the commands all at once.
fn cost(run: &Run, mut commands: Vec<Command>) -> Result<Cost> {
    // Left to itself, the API server collects its garbage about every second turn, which costs it
    // more than the lists do. That would fall on the same side, round after round.
    ensure!(curl("/debug/pprof/heap?gc=1")?.status()?.success(), "cannot start a collection");
    let pid = fs::read_to_string(run.state.join("kube-apiserver.pid"))?;
    let (server, client, started) =
        (cpu_seconds(pid.trim())?, ended_cpu_seconds()?, Instant::now());
    let children: Vec<_> = commands.iter_mut().map(Command::spawn).collect::<Result<_, _>>()?;
    for (mut child, command) in children.into_iter().zip(&commands) {
        ensure!(child.wait()?.success(), "{:?} failed", command.get_program());
    }
    Ok(Cost {
        wall: started.elapsed().as_secs_f64(),
        client: ended_cpu_seconds()? - client,
        server: cpu_seconds(pid.trim())? - server,
    })
}
