//! The labels with which a claim carries its job's [`Channel`] from the controller to the agent.
//!
//! The chart's admission policy `polydra-channels` lets nobody else write them.

use std::collections::BTreeMap;

use polydra_model::channels::Channel;

/// The label with the channel's number.
pub const CHANNEL: &str = "polydra.dev/channel";
/// The label with the channel's fabric.
pub const CHANNEL_FABRIC: &str = "polydra.dev/channel-fabric";
const CHANNEL_JOB: &str = "polydra.dev/channel-job";

/// The labels of a claim that has this channel.
pub fn channel_labels(channel: &Channel) -> BTreeMap<String, String> {
    let Channel { number, job, fabric } = channel.clone();
    let labels = [(CHANNEL, number.to_string()), (CHANNEL_JOB, job), (CHANNEL_FABRIC, fabric)];
    labels.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

/// The channel of a claim with these labels. `None` unless they describe one in full.
pub fn channel_in(labels: &BTreeMap<String, String>) -> Option<Channel> {
    Some(Channel {
        number: labels.get(CHANNEL)?.parse().ok()?,
        job: labels.get(CHANNEL_JOB)?.clone(),
        fabric: labels.get(CHANNEL_FABRIC)?.clone(),
    })
}
