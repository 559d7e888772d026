//! Rounds of seeded faults on a real cluster under pod churn. `hack/chaos` starts it.
//!
//! ```text
//! seed ─► plan ─► faults ─► cluster ◄─ workload
//!                              │
//!              the nodes' /proc ─► observer ─► rules ─► report
//! ```
//!
//! After each round's faults every pod must run, and then nothing may be left held.

mod api;
mod clearing;
mod faults;
mod hosts;
mod limits;
mod observer;
mod plan;
mod report;
mod resets;
mod rest;
mod rules;
mod setup;
mod workload;

use std::process::ExitCode;
use std::sync::OnceLock;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use polydra_test_support::Wait;

use api::Api;
use hosts::HOSTS;
use observer::Observer;
use plan::Round;
use report::{Broken, Report, say};
use workload::Workload;

#[derive(Parser)]
#[command(name = "hack/chaos")]
struct Args {
    /// Decides the faults, their times and the pods' lifetimes [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Whole rounds go on until more than this many faults have landed
    #[arg(long, default_value_t = 500)]
    faults: usize,
    /// Where to begin, to replay a round without those before it
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    first_round: u32,
    /// Seconds in which each step of a recovery must happen
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..86_400))]
    patience: u64,
    /// Print the faults, and inject none
    #[arg(long)]
    plan: bool,
    /// Instead of the rounds, expect devices held twice, wrong clearing and a leak
    #[arg(long, conflicts_with = "first_round")]
    broken: bool,
}

/// What every part of a run needs.
pub struct Run {
    api: Api,
    observer: Observer,
    report: Report,
    patience: Duration,
}

fn main() -> ExitCode {
    let outcome = run(&Args::parse()).inspect_err(|error| eprintln!("{error:#}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(args: &Args) -> Result<()> {
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let rounds = (args.first_round..).map(|number| Round::new(seed, number));
    if args.plan {
        plan::print(rounds, args.faults);
        return Ok(());
    }
    say!("seed {seed}");
    let run: &Run = Box::leak(Box::new(Run {
        api: Api::connect()?,
        observer: Observer::default(),
        report: Report::default(),
        patience: Duration::from_secs(args.patience),
    }));
    std::thread::spawn(|| run.observer.watch(&run.report));
    std::thread::spawn(setup::keep_agent_logs);
    setup::install(run, args.first_round)?;

    if args.broken {
        return catch_broken_agent(run);
    }
    for round in rounds {
        play(run, &round);
        say!("after round {}: {} faults have landed", round.number, run.report.landed());
        if run.report.has_any() {
            say!("to replay: hack/chaos --seed {seed} --first-round {} --faults 1", round.number);
        }
        if run.report.has_any() || run.report.landed() > args.faults {
            break;
        }
    }
    run.report.print();
    ensure!(!run.report.has_any(), "an invariant was broken");
    Ok(())
}

fn catch_broken_agent(run: &Run) -> Result<()> {
    let host = workload::overlap::provoke(run)?;
    rest::check_empty(run, host);
    for broken in Broken::ON_PURPOSE {
        ensure!(run.report.has(broken), "the observer never found {broken:?}");
    }
    say!("the broken agent was caught");
    Ok(())
}

fn play(run: &'static Run, round: &Round) {
    let (started, calm_since) = (Instant::now(), OnceLock::new());
    say!("{round}");
    let workload = Workload { run, round, calm_since: &calm_since };
    scope(|pods| {
        workload.start(pods);
        scope(|faults| {
            for fault in &round.faults {
                sleep(fault.at.saturating_sub(started.elapsed()));
                // A migration may wait for pods to end, which they all do only once it is calm.
                if fault.kind == plan::Kind::Migration {
                    pods.spawn(|| faults::inject(run, round, fault));
                } else {
                    faults.spawn(|| faults::inject(run, round, fault));
                }
            }
        });
        calm_since.get_or_init(Instant::now);
        say!("calm");
    });
    scope(|nodes| {
        for host in &HOSTS {
            nodes.spawn(|| rest::check(&workload, host));
        }
    });
}

/// Tries every second until the attempt works, or returns its last error.
fn within<T>(limit: Duration, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    Wait::up_to(limit).every(Duration::from_secs(1)).for_ok(attempt)
}
