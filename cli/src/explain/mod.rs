//! `polydra explain`: why a pod or a claim waits, or what it got.
//!
//! ```text
//! input ─┬─► faults, started ────────────────────────────────────┬─► report ─► render
//!        ├─► binding ────────────────────────────────────────────┤
//!        └─► waiting ─► diagnosis ─► allocator ─► inventory ─────┘
//! ```
//!
//! - [`input`] reads the pod or claim and the cluster. [`faults`] also reads the pod's node.
//! - [`inventory`] holds every driver's devices by node, and what claims have taken of them.
//! - [`allocator`] repeats the scheduler's search for devices, with its known faults.
//! - [`diagnosis`] says why a search fails, who is in the way, and what would fit instead.

mod allocator;
mod binding;
mod diagnosis;
mod faults;
mod input;
mod inventory;
mod placement;
mod render;
mod report;
mod started;
mod waiting;

use std::mem::ManuallyDrop;

use anyhow::Result;
use kube::ResourceExt;

use self::input::{ClusterState, Reader, Subject, Target};
use self::report::Report;
use crate::{cluster, flags};

#[derive(clap::Args)]
pub struct Args {
    /// pod/NAME, claim/NAME, or a name, which is looked for among the pods first
    #[arg(value_name = "POD|CLAIM", value_parser = Target::parse)]
    target: Target,

    #[command(flatten)]
    namespace: flags::Namespace,

    #[command(flatten)]
    output: flags::Output,

    #[command(flatten)]
    cluster: cluster::Flags,
}

pub async fn run(args: &Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let reader = Reader::new(&client, args.namespace.or_default(&client)).await?;
    let subject = Subject::read(&reader, &args.target).await?;
    let mut report = Report {
        kind: subject.kind,
        namespace: reader.namespace.into(),
        name: args.target.name.clone(),
        pod: subject.pod.as_ref().map(ResourceExt::name_any),
        allocations: started::allocations(&subject),
        ..Report::default()
    };
    if subject.is_placed() {
        faults::explain(&reader, &subject, &mut report).await?;
        started::explain(&subject, &mut report);
    } else if !binding::explain(&subject, &mut report) {
        // Freeing a large cluster's objects one by one would only delay the exit.
        let cluster = ManuallyDrop::new(ClusterState::read(&reader, &subject).await?);
        waiting::explain(&subject, &cluster, &mut report);
    }
    report.missing = reader.forbidden();
    args.output.print(&report, |is_wide| render::text(&report, is_wide))
}
