//! `polydra discover`: runs once, on this host, the discovery that the node agent repeats.
//!
//! `verify` and `capture` start from the same [`Scan`], and take the same [`HostArgs`].

mod host_args;
mod output;
mod scan;

use anyhow::Result;

pub use host_args::HostArgs;
pub use scan::Scan;

use crate::{files, terminal};
use output::Format;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    host: HostArgs,

    /// The node's name in `-o slices`
    #[arg(long, env = "POLYDRA_NODE_NAME", value_name = "NAME", default_value = "localhost")]
    node_name: String,

    /// Output format
    #[arg(short, long, env = "POLYDRA_OUTPUT", value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub fn run(args: &Args) -> Result<()> {
    let Scan { found, .. } = Scan::run(&args.host)?;
    files::print(&output::render(&found, args.output, &args.node_name)?)?;
    // JSON and YAML have the problems in them.
    if matches!(args.output, Format::Table | Format::Slices) {
        for (family, problem) in &found.problems {
            terminal::tell(&format!("problem: {family}: {problem}"));
        }
    }
    Ok(())
}
