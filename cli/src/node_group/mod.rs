//! `polydra node-group`: what an autoscaler needs to add a node to a group that has none.
//!
//! Cluster Autoscaler tries waiting pods on a template of the group's node, and no provider can
//! give a template our devices. But every provider can give it labels, and a ResourceSlice can
//! select nodes by label. So a copy of a real node's slices selects a label that only the template
//! has. The autoscaler finds those devices on its template, and the scheduler on no node.

mod sample;
mod settings;

use anyhow::Result;
use polydra_kubernetes::names::label;

use crate::fleet::node_name;
use crate::{cluster, files};
use sample::Sample;

#[derive(clap::Args)]
pub struct Args {
    /// A name for the group's type of node
    #[arg(value_parser = label)]
    name: String,

    /// A running node of that type, whose devices are all in service
    #[arg(long, env = "POLYDRA_LIKE", value_name = "NODE", value_parser = node_name)]
    like: String,

    /// What to print
    #[arg(long = "for", env = "POLYDRA_FOR", value_name = "READER", default_value = "slices")]
    reader: Reader,

    #[command(flatten)]
    cluster: cluster::Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Reader {
    /// The ResourceSlices that show Cluster Autoscaler the devices of a node in DRA mode
    Slices,
    /// A patch for the MachineDeployment
    ClusterApi,
    /// Tags for EC2's Auto Scaling group
    AutoScalingGroup,
    /// Tags for Azure's scale set
    ScaleSet,
    /// A patch for the NodePool
    Karpenter,
}

pub async fn run(Args { name, like, reader, cluster }: &Args) -> Result<()> {
    let sample = Sample::read(&cluster.connect().await?, like).await?;
    files::print(&match reader {
        Reader::Slices => files::yaml(&sample.template_slices(name)?)?,
        Reader::ClusterApi => files::yaml(&[settings::cluster_api(name, &sample)])?,
        Reader::AutoScalingGroup => settings::tags(name, &sample, "/"),
        Reader::ScaleSet => settings::tags(name, &sample, "_"),
        Reader::Karpenter => files::yaml(&[settings::karpenter(&sample)])?,
    })
}
