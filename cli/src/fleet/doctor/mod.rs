//! `polydra doctor`: what is wrong with the cluster or the install, and how to mend it.
//!
//! It stores nothing: its only writes are dry runs. Each check is a function of what was read.

mod autoscalers;
mod config;
mod gates;
mod nodes;
mod resources;
mod scheduler;
mod slices;
mod version;
mod writers;

use anyhow::{Context, Result, ensure};
use kube::api::{DynamicObject, ListParams};
use polydra_model::lenient_version;
use polydra_slices::{ApiError, Fault, Release};
use serde::Serialize;

use super::dra::TaintRule;
use super::objects::Pod;
use super::read::{Objects, Query, Reader};
use super::words::{counted, some};
use super::{Kinds, agents};
use crate::cluster::{self, Access};
use crate::flags;
use crate::terminal::{Tone, safe};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    agents: agents::Flags,

    #[command(flatten)]
    namespace: flags::Namespace,

    #[command(flatten)]
    output: flags::Output,

    #[command(flatten)]
    cluster: cluster::Flags,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Nothing is broken, but something is not to be had.
    Info,
    Unknown,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    message: String,
    /// The nodes, slices or subjects that it is true of.
    about: Vec<String>,
    /// Empty only if all is well.
    fix: String,
}

#[derive(Serialize)]
struct Findings {
    findings: Vec<Finding>,
}

/// What the checks judge.
struct Facts<'a> {
    /// The API server's, as it writes it.
    version: &'a str,
    objects: &'a Objects,
    kinds: &'a Kinds,
    agents: &'a Access<Vec<Pod>>,
    gates: &'a gates::Gates,
    classes: &'a Access<Vec<DynamicObject>>,
    taint_rules: &'a Access<Vec<TaintRule>>,
}

impl Facts<'_> {
    /// The scheduler is taken to be of the API server's release.
    fn scheduler_has(&self, fault: Fault) -> bool {
        Release::parse(self.version).is_some_and(|release| release.has(fault))
    }
}

/// The findings of one check.
struct Check(&'static str, Vec<Finding>);

impl Check {
    fn new(name: &'static str) -> Self {
        Self(name, Vec::new())
    }

    fn add(&mut self, status: Status, message: impl Into<String>, fix: impl Into<String>) {
        let (message, fix) = (message.into(), fix.into());
        self.1.push(Finding { check: self.0, status, message, about: Vec::new(), fix });
    }

    /// Adds nothing if it is true of nothing.
    fn add_for(
        &mut self,
        about: impl IntoIterator<Item = impl ToString>,
        status: Status,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) {
        let mut about: Vec<_> = about.into_iter().map(|own| own.to_string()).collect();
        about.sort();
        about.dedup();
        if !about.is_empty() {
            self.1.push(Finding {
                check: self.0,
                status,
                message: message.into(),
                about,
                fix: fix.into(),
            });
        }
    }

    /// Returns whether they could be read.
    fn needs<T>(&mut self, objects: &Access<T>, plural: &str) -> bool {
        if objects.is_forbidden() {
            let fix = format!("run this as someone who may list {plural}");
            self.add(Status::Unknown, format!("you may not list {plural}"), fix);
        }
        objects.is_read()
    }

    fn or_ok(mut self, message: impl Into<String>) -> Vec<Finding> {
        if self.1.is_empty() {
            self.add(Status::Ok, message, "");
        }
        self.1
    }
}

/// The major and minor release, and the patch, whatever a distribution has added.
fn release(version: &str) -> (u64, u64, u64) {
    let bare = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    let version = lenient_version(bare);
    (version.major, version.minor, version.patch)
}

pub async fn run(args: &Args) -> Result<()> {
    let (client, kinds) = (args.cluster.connect().await?, Kinds::new(&[]));
    let reader = Reader { client: &client, home: args.namespace.or_default(&client) };
    let version = client.apiserver_version().await.map_err(ApiError::from);
    let version = version.context("cannot read the cluster's version")?.git_version;
    let query =
        Query { node: None, selector: None, home: reader.home, demand: false, kinds: &kinds };
    let (objects, agents, rbac) = tokio::try_join!(
        Objects::read(&client, query),
        args.agents.list(&reader),
        writers::Rbac::read(&reader)
    )?;
    let gates = gates::probe(&reader, objects.dra.as_deref()).await;
    let rule_version = cluster::taint_rule_version(&client).await?;
    let (classes, taint_rules) = tokio::try_join!(
        reader.list(objects.dra.as_deref(), None, "deviceclasses", ListParams::default()),
        reader.list(rule_version.as_deref(), None, "devicetaintrules", ListParams::default()),
    )?;
    let facts = Facts {
        version: &version,
        objects: &objects,
        kinds: &kinds,
        agents: &agents,
        gates: &gates,
        classes: &classes,
        taint_rules: &taint_rules,
    };
    let checks = [
        version::check(&facts),
        gates::check(&facts),
        nodes::cdi(&facts),
        nodes::agents(&facts),
        config::check(&facts),
        nodes::rivals(&facts),
        resources::check(&facts),
        autoscalers::check(&facts),
        slices::check(&facts),
        scheduler::check(&facts),
        writers::check(&facts, &rbac),
    ];
    let all = Findings { findings: checks.into_iter().flatten().collect() };
    args.output.print(&all, |wide| all.findings.iter().map(|own| own.text(wide)).collect())?;
    let failed = all.findings.iter().filter(|own| own.status == Status::Failed).count();
    ensure!(failed == 0, "{} must be fixed", counted(failed, "finding"));
    Ok(())
}

impl Finding {
    fn text(&self, wide: bool) -> String {
        let (tone, word) = match self.status {
            Status::Ok => (Tone::Good, "ok     "),
            Status::Info => (Tone::Plain, "info   "),
            Status::Unknown => (Tone::Faint, "unknown"),
            Status::Warning => (Tone::Warning, "warning"),
            Status::Failed => (Tone::Bad, "FAILED "),
        };
        let mut message = self.message.clone();
        if !self.about.is_empty() {
            message += &format!(": {}", some(&self.about, wide));
        }
        let mut text = format!("{}  {:9}  {}\n", tone.paint(word), self.check, safe(&message));
        if !self.fix.is_empty() {
            text += &format!("{:20}fix: {}\n", "", safe(&self.fix));
        }
        text
    }
}
