//! `polydra explain`: why a pod or a claim waits, or what it got.
//!
//! ```text
//! subject ─┬─► started ─────────────────────────────────────────────┬─► report ─► render
//!          └─► waiting ─► survey ─► fleet, held ─► need (cel) ─► fit ─┘
//!                                                  (search; funnel, blockers, nearest)
//! ```
//!
//! Only `subject` and `survey` call the cluster, and they only read.

mod amount;
mod analysis;
mod blockers;
mod capacity;
mod cel;
mod choice;
mod extended;
mod fit;
mod fleet;
mod funnel;
mod held;
mod membership;
mod nearest;
mod need;
mod objects;
mod outcome;
mod placement;
mod reader;
mod render;
mod report;
mod search;
mod stages;
mod started;
mod subject;
mod survey;
mod unserved;
mod waiting;

use std::mem::ManuallyDrop;

use anyhow::Result;
use kube::ResourceExt;

pub use self::membership::membership;
use self::reader::Reader;
use self::report::Report;
use self::subject::{Subject, Target};
use self::survey::Survey;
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
        ..Report::default()
    };
    started::list_allocations(&subject, &mut report);
    if subject.is_placed() {
        started::explain(&subject, &mut report);
    } else {
        // Freeing it piece by piece would only delay the exit.
        let survey = ManuallyDrop::new(Survey::read(&reader, &subject).await?);
        waiting::explain(&subject, &survey, &mut report);
    }
    report.missing = reader.forbidden();
    args.output.print(&report, |is_wide| render::text(&report, is_wide))
}
