//! Gives each job in a fabric a [channel](polydra_model::channels) that no other live job has.
//!
//! The labels of the claims are the only record, so a channel is free once its job's claims have
//! gone, and a new leader needs no memory. No cache is trusted:
//!
//! ```text
//! list the fabric's claims ─► choose ─► create the job's claims ─► list again ─► lift the gates
//! ```
//!
//! If two leaders choose the same number at once, at least one sees the other's claims in its
//! second list, and lifts no gate.

use std::collections::BTreeSet;
use std::ops::Range;

use polydra_api::placement::{Placement, channel_in};
use polydra_families::catalogs;
use polydra_kubernetes::objects::ResourceClaim;
use polydra_model::channels::Channel;

use super::owner::JobKey;

/// A job's need of a channel.
#[derive(Clone, Debug)]
pub struct Need {
    pub job: String,
    pub fabric: String,
    numbers: Range<u32>,
}

/// A claim that has a channel of the fabric.
#[derive(Clone, Debug)]
pub struct Use {
    pub name: String,
    pub channel: Channel,
    /// Only a pod that has lost its gate gets devices, so such a claim's channel is confirmed.
    pub is_allocated: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ChannelError {
    #[error("the fabric {0} has no free channel, until another job ends")]
    NoneFree(String),
    #[error("other claims disagree that channel {0} is this job's")]
    Contested(u32),
}

impl Use {
    pub fn of(claim: &ResourceClaim) -> Option<Self> {
        let (name, is_allocated) = (claim.metadata.name.clone(), !claim.results().is_empty());
        Some(Self { name, channel: channel_in(&claim.metadata.labels)?, is_allocated })
    }
}

impl Need {
    /// `None` unless the job is in one fabric, of a runtime that has channels.
    pub fn of(key: &JobKey, placement: &Placement) -> Option<Self> {
        let fabric = placement.fabric.clone().filter(|fabric| !fabric.is_empty())?;
        let mut rules = catalogs().iter().filter_map(|catalog| catalog.channels.as_ref());
        let rule = rules.find(|rule| rule.runtime == placement.hardware.runtime)?;
        Some(Self { job: key.id.digest(&key.namespace), fabric, numbers: rule.numbers.clone() })
    }

    /// The channel that the job has, or else a free one. `chosen` are those whose claims are still
    /// being made.
    ///
    /// The search starts at a number that follows from the job. A pod that is deleted by force
    /// outlives its claim, so the next job should not get the channel that was freed last.
    pub fn choose(&self, uses: &[Use], chosen: &[Channel]) -> Result<Channel, ChannelError> {
        let allocated = uses.iter().filter(|used| used.is_allocated);
        let all = allocated.chain(uses).map(|used| &used.channel).chain(chosen);
        let all = all.filter(|channel| channel.fabric == self.fabric);
        if let Some(of_job) = all.clone().find(|channel| channel.job == self.job) {
            return Ok(of_job.clone());
        }
        let taken = BTreeSet::from_iter(all.map(|channel| channel.number));
        let hash = self.job.get(..7).and_then(|hex| usize::from_str_radix(hex, 16).ok());
        let (count, numbers) = (self.numbers.len(), self.numbers.clone());
        let mut in_turn = numbers.cycle().skip(hash.unwrap_or(0) % count.max(1)).take(count);
        let number = in_turn.find(|number| !taken.contains(number));
        let number = number.ok_or_else(|| ChannelError::NoneFree(self.fabric.clone()))?;
        Ok(Channel { number, job: self.job.clone(), fabric: self.fabric.clone() })
    }
}

/// Checks a channel against a list that was made after the claims with the names in `made`.
pub fn confirm<'a>(
    channel: &Channel,
    mut made: impl Iterator<Item = &'a String>,
    uses: &[Use],
) -> Result<(), ChannelError> {
    let mut agreeing = uses.iter().filter(|used| used.channel == *channel);
    let names = BTreeSet::from_iter(agreeing.clone().map(|used| &used.name));
    let disagrees =
        |used: &Use| (used.channel.job == channel.job) != (used.channel.number == channel.number);
    // A claim that an earlier leader left with a gated pod must not hold up a job that runs.
    let is_settled = agreeing.any(|used| used.is_allocated) || !uses.iter().any(disagrees);
    match is_settled && made.all(|name| names.contains(name)) {
        true => Ok(()),
        false => Err(ChannelError::Contested(channel.number)),
    }
}
