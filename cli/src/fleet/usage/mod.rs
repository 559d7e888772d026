//! `polydra usage`: how much of the fleet is there, asked for and put to work.

mod classes;
mod demand;
mod prices;
mod render;
mod summary;
mod tally;

use std::mem::ManuallyDrop;

use anyhow::Result;

use self::prices::Prices;
use self::summary::{By, Usage};
use super::read::Query;
use super::scope::Scope;
use super::view::Fleet;
use crate::flags::Format;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// What each row is
    #[arg(long, env = "POLYDRA_BY", value_name = "GROUP", default_value = "model")]
    by: By,

    #[command(flatten)]
    scope: Scope,
}

pub async fn run(Args { by, scope }: &Args) -> Result<()> {
    let client = scope.cluster.connect().await?;
    let query = Query { with_demand: true, ..scope.query(&client, None) };
    let fleet = ManuallyDrop::new(Fleet::read(&client, query, scope.kinds()).await?);
    fleet.ensure_visible()?;
    let devices = fleet.devices();
    let shows_every_class = scope.output.output != Format::Table;
    let mut usage = Usage::new(&fleet, &devices, *by, scope.namespace(), shows_every_class);
    if !usage.idle.is_empty() {
        let prices = Prices::read(&client).await?;
        for idle in &mut usage.idle {
            idle.cost_per_hour = prices.per_hour(&fleet, idle.of, idle.holder.uid);
        }
    }
    scope.output.print(&usage, |wide| render::text(&usage, wide))?;
    terminal::note(&usage.missing);
    Ok(())
}
