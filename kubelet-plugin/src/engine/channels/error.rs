//! Why a holder cannot have its channel.

use std::io;

use polydra_kubernetes::ApiError;
use polydra_ledger::LedgerError;
use polydra_model::HostError;
use polydra_model::versioned::ReadError;

use crate::state::dra_api::DraUnavailable;
use crate::state::node::PEER_FABRIC_LABEL;

#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error("the claim's labels do not describe a channel")]
    BadLabels,
    #[error("device {device} has left {fabric}, where its job runs; delete the pod")]
    LeftFabric { device: String, fabric: String },
    #[error("the node's daemon for channels serves jobs in {0}, which is another fabric")]
    OtherFabric(String),
    #[error(
        "cannot tell whether another driver gives the node's channels: its ResourceSlices have not \
         been listed yet"
    )]
    SlicesUnknown,
    #[error("cannot give the job's channel: {0}")]
    Host(#[from] HostError),
    #[error("the host's daemon for channels is not ready: {0}")]
    HostDaemon(String),
    #[error("the node's daemon for channels is not ready: {0}")]
    NotReady(String),
    #[error("the node's daemon for channels has not ended: {0}")]
    NotEnded(String),
    #[error(
        "the daemon for channels can have no more peers: {count} other Nodes have the label \
         {PEER_FABRIC_LABEL}={fabric}; delete those that are gone"
    )]
    NoIndex { fabric: String, count: usize },
    #[error("other nodes keep taking the index that the daemon for channels chooses")]
    IndexContested,
    #[error("cannot agree with the node's peers in its fabric: {0}")]
    Api(#[from] ApiError),
    #[error(transparent)]
    NoDra(#[from] DraUnavailable),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error("cannot read the file of the daemon for channels: {0}")]
    Read(#[from] ReadError),
    #[error("cannot write the file of the daemon for channels: {0}")]
    Write(#[from] io::Error),
}
