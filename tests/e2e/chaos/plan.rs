//! The faults of a round, which follow from the seed and its number alone.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use crate::hosts::{HOSTS, Host, Server, Use};

const SPAN_MILLISECONDS: u64 = 120_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillAgent,
    KillController,
    KillMps,
    KillKubelet,
    KillContainerd,
    KillContainer,
    Reboot,
    CutOffApi,
    RestartControlPlane,
    FullDisk,
    ReadOnlyDisk,
    DamageLedger,
    DeleteCdiFiles,
    DeleteSlices,
    DeleteDeviceClass,
    ForceDeletePod,
    HangDevice,
    LoseDevice,
    FailDevice,
    ResetDevice,
    CordonDevice,
    Upgrade,
    FailedUpgrade,
    Migration,
}

/// How many faults of each kind a round has.
const MIX: [(Kind, usize); 20] = [
    (Kind::KillAgent, 7),
    (Kind::KillController, 2),
    (Kind::KillMps, 3),
    (Kind::KillKubelet, 3),
    (Kind::KillContainerd, 3),
    (Kind::KillContainer, 4),
    (Kind::Reboot, 1),
    (Kind::CutOffApi, 3),
    (Kind::FullDisk, 4),
    (Kind::ReadOnlyDisk, 4),
    (Kind::DamageLedger, 9),
    (Kind::DeleteCdiFiles, 6),
    (Kind::DeleteSlices, 3),
    (Kind::DeleteDeviceClass, 2),
    (Kind::ForceDeletePod, 8),
    (Kind::HangDevice, 2),
    (Kind::LoseDevice, 3),
    (Kind::FailDevice, 2),
    (Kind::ResetDevice, 3),
    (Kind::CordonDevice, 3),
];

pub struct Fault {
    pub at: Duration,
    pub kind: Kind,
    pub host: &'static Host,
    /// How long it is until the fault is undone, for the kinds that are.
    pub lasts: Duration,
    /// Whether the fault waits for the ledger to change, so as to land in the middle of a call.
    pub is_aimed: bool,
    /// Seeds the choice among the pods, files or devices that there are at that moment.
    pub seed: u64,
}

pub struct Round {
    pub number: u32,
    pub seed: u64,
    pub faults: Vec<Fault>,
}

impl Round {
    pub fn new(seed: u64, number: u32) -> Self {
        let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ u64::from(number) << 32);
        let mut round = Self { number, seed: rng.u64(..), faults: Vec::new() };
        // Helm cannot go on with a release whose upgrade lost the API server, so these never meet.
        let rare = match number % 2 {
            1 => vec![Kind::Upgrade, Kind::FailedUpgrade],
            _ => vec![Kind::RestartControlPlane],
        };
        let kinds = MIX.into_iter().flat_map(|(kind, count)| vec![kind; count]).chain(rare);
        for kind in kinds {
            let hosts: Vec<_> = HOSTS.iter().filter(|host| round.suits(kind, host)).collect();
            if let Some(host) = rng.choice(hosts) {
                round.add(kind, host, rng.u64(10_000..SPAN_MILLISECONDS), &mut rng);
            }
        }
        for host in &HOSTS {
            // A fault on a node that its vendor serves tests little of ours.
            let at = match round.servers(host) {
                [from, to] if from == to => continue,
                [Server::Vendor, _] => 15_000,
                [_, Server::Vendor] => SPAN_MILLISECONDS - 30_000,
                _ => rng.u64(20_000..SPAN_MILLISECONDS / 2),
            };
            round.add(Kind::Migration, host, at, &mut rng);
        }
        round.faults.sort_by_key(|fault| fault.at);
        round
    }

    /// Who serves the node as the round begins, and as it ends.
    pub fn servers(&self, host: &Host) -> [Server; 2] {
        [host.server_after(self.number - 1), host.server_after(self.number)]
    }

    fn suits(&self, kind: Kind, host: &Host) -> bool {
        match kind {
            Kind::KillMps => host.count(Use::Mps) > 0 && self.servers(host).contains(&Server::Dra),
            Kind::DeleteSlices => self.servers(host).contains(&Server::Dra),
            // A vendor's plugin gives out again the GPU of a pod that is still stopping.
            Kind::ForceDeletePod => !self.servers(host).contains(&Server::Vendor),
            // Polydra neither resets nor cordons a device that its vendor serves.
            Kind::FailDevice | Kind::ResetDevice | Kind::CordonDevice => {
                !self.servers(host).contains(&Server::Vendor)
            }
            _ => true,
        }
    }

    fn add(&mut self, kind: Kind, host: &'static Host, at: u64, rng: &mut Rng) {
        let lasts = match kind {
            Kind::HangDevice => 2_000..15_000,
            Kind::FailedUpgrade => 30_000..45_000,
            _ => 2_000..7_000,
        };
        // An upgrade comes early, so that the other faults land while it is under way.
        let at = if matches!(kind, Kind::Upgrade | Kind::FailedUpgrade) { at / 2 } else { at };
        let [at, lasts] = [at, rng.u64(lasts)].map(Duration::from_millis);
        let is_aimed = rng.u8(..3) == 0;
        self.faults.push(Fault { at, kind, host, lasts, is_aimed, seed: rng.u64(..) });
    }
}

impl fmt::Display for Round {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "round {}", self.number)?;
        HOSTS.iter().try_for_each(|host| {
            let [from, to] = self.servers(host);
            write!(out, ", {} from {from:?} to {to:?}", host.name)
        })
    }
}

pub fn print(rounds: impl Iterator<Item = Round>, faults: usize) {
    let mut planned = 0;
    for round in rounds {
        println!("{round}");
        for Fault { at, kind, host, .. } in &round.faults {
            println!("{:6.1} s  {}  {kind:?}", at.as_secs_f32(), host.name);
        }
        planned += round.faults.len();
        if planned > faults {
            break;
        }
    }
}
