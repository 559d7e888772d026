//! Decides whether a claim's devices come with its job's channel, and waits for their daemon.

use std::sync::Arc;

use polydra_api::placement::{CHANNEL, channel_in};
use polydra_ledger::{GrantedChannel, Record};
use polydra_model::Family;
use polydra_model::channels::{Channel, Daemon, Support};

use super::engine::Engine;
use crate::engine::channels::{ChannelError, host_daemon};
use crate::engine::claim::AllocatedClaim;
use crate::state::dra_api;
use crate::state::leader::Leader;
use crate::state::tasks::blocking;

impl Engine {
    /// Keeps our daemon for channels in line with the ledger. Only the leader does so.
    pub async fn keep_channel_daemon(self: Arc<Self>, leader: Leader) -> anyhow::Result<()> {
        leader.elected().await;
        self.channel_daemon.keep().await
    }

    /// Adds the claim's channel to its new record, if it has one and the node gives channels. A
    /// claim that holds its devices already keeps what it has, so that its pod can start again.
    pub(super) async fn with_channel(
        &self,
        claim: &AllocatedClaim<'_>,
        mut record: Record,
    ) -> Result<Record, ChannelError> {
        let labels = &claim.object.metadata.labels;
        if !labels.contains_key(CHANNEL) {
            return Ok(record);
        }
        let channel = channel_in(labels).ok_or(ChannelError::BadLabels)?;
        let (ledger, uid) = (self.ledger.clone(), record.uid.clone());
        let stored = blocking(move || ledger.stored(&uid)).await;
        let granted = match stored.filter(|held| !held.requests_unknown && held.covers(&record)) {
            Some(held) => held.channels().next().map(|(_, granted)| granted.clone()),
            None => self.choose_daemon(&record, channel).await?,
        };
        for grant in record.grants.iter_mut().filter(|grant| !grant.admin_access) {
            grant.channel = self.with_channels(&grant.device).and(granted.clone());
        }
        Ok(record)
    }

    /// Fails if the record needs the host's daemon, and that is not ready.
    pub(super) async fn check_host_daemon(&self, record: &Record) -> Result<(), ChannelError> {
        let needed = record.channels().find(|(_, granted)| granted.daemon == Daemon::Host);
        let Some(family) = needed.and_then(|(device, _)| self.with_channels(device)) else {
            return Ok(());
        };
        let host = self.host.clone();
        blocking(move || family.channels().map_or(Ok(()), |all| host_daemon::check(&host, all)))
            .await
    }

    async fn choose_daemon(
        &self,
        record: &Record,
        channel: Channel,
    ) -> Result<Option<GrantedChannel>, ChannelError> {
        let Some(family) = record.holding().find_map(|grant| self.with_channels(&grant.device))
        else {
            return Ok(None);
        };
        let dra = self.dra.borrow().clone();
        let pools = dra_api::pools(&dra).await.ok_or(ChannelError::SlicesUnknown)?;
        let (host, number) = (self.host.clone(), channel.number);
        let support = blocking(move || {
            let Some(channels) = family.channels() else { return Ok(None) };
            let driver = channels.vendor_driver();
            if pools.iter().any(|pool| pool.driver == driver) {
                return Ok(Some(Support::Absent(format!("the node is left to {driver}"))));
            }
            match channels.support(&host)? {
                with @ Support::With(_) => channels.node(&host, number).map(|_| Some(with)),
                absent => Ok(Some(absent)),
            }
        });
        match support.await? {
            Some(Support::With(daemon)) => {
                self.check_fabric(record, &channel)?;
                return Ok(Some(GrantedChannel { channel, daemon }));
            }
            Some(Support::Absent(cause)) => {
                tracing::warn!(uid = record.uid, cause, "the claim gets no channel");
            }
            None => {}
        }
        Ok(None)
    }

    /// The same number may be another job's in any other fabric. A device that is missing fails the
    /// claim later, with a better message.
    fn check_fabric(&self, record: &Record, channel: &Channel) -> Result<(), ChannelError> {
        let inventory = self.sources.inventory.borrow();
        let mut devices = record.holding().filter_map(|grant| inventory.find(&grant.device));
        match devices.find(|device| device.fabric.as_ref() != Some(&channel.fabric)) {
            Some(device) => Err(ChannelError::LeftFabric {
                device: device.name.clone(),
                fabric: channel.fabric.clone(),
            }),
            None => Ok(()),
        }
    }

    /// The device's family, if that has channels.
    fn with_channels(&self, device: &str) -> Option<Arc<dyn Family>> {
        let family = self.builder.families().of_device(device)?;
        family.channels().map(|_| family.clone())
    }
}
