//! Whether pods are sure to fit, whichever nodes the scheduler picks for them and for the others
//! that are on their way.
//!
//! A pod of four devices can spoil a node for one of eight, so room is counted in pods of one
//! shape, and each other pod is charged as the most such pods that it could displace.

use std::collections::BTreeSet;
use std::rc::Rc;

use polydra_api::placement::Hardware;

/// How many pods of one shape some nodes have room for.
#[derive(Debug, Default)]
pub struct Room {
    pub hardware: Hardware,
    /// How many devices each pod takes.
    pub devices: u64,
    /// How many more pods fit now.
    pub free: u64,
    /// How many pods would fit if the nodes were idle.
    pub total: u64,
    /// The label `polydra.dev/topology` of one of the nodes.
    pub topology: String,
    most_on_a_node: u64,
    /// The position of each node in the list of all nodes.
    nodes: BTreeSet<usize>,
    /// Those nodes that have room now, each with its part of `free`.
    open_nodes: Vec<(usize, u64)>,
}

impl Room {
    pub fn new(hardware: &Hardware, devices: u64) -> Self {
        Self { hardware: hardware.clone(), devices, ..Self::default() }
    }

    pub fn add_node(&mut self, node: usize, free: u64, total: u64) {
        self.free += free;
        self.total += total;
        self.most_on_a_node = self.most_on_a_node.max(free);
        self.nodes.insert(node);
        self.open_nodes.extend((free > 0).then_some((node, free)));
    }

    /// The most of this room that so many pods which are bound for `other` could take.
    fn lost_to(&self, other: &Self, pods: u64) -> u64 {
        let (ours, theirs) = (&self.hardware, &other.hardware);
        if ours.model != theirs.model {
            return 0;
        }
        let each = match (&ours.partition, ours.shared) == (&theirs.partition, theirs.shared) {
            true => other.devices.div_ceil(self.devices),
            // Partitions and whole devices of one model may be made of the same hardware.
            false => self.most_on_a_node,
        };
        let most = pods.saturating_mul(each);
        let mut exposed = 0;
        for (_, free) in self.open_nodes.iter().filter(|(node, _)| other.nodes.contains(node)) {
            exposed += free;
            if exposed >= most {
                return most;
            }
        }
        exposed
    }
}

/// The pods that have been promised room and hold no device yet.
#[derive(Clone, Default)]
pub struct Promises(Vec<(Rc<Room>, u64)>);

impl Promises {
    pub fn add(&mut self, room: &Rc<Room>, pods: u64) {
        match self.0.iter_mut().find(|(promised, _)| Rc::ptr_eq(promised, room)) {
            Some((_, promised)) => *promised += pods,
            None if pods > 0 => self.0.push((room.clone(), pods)),
            None => {}
        }
    }

    pub fn with(&self, others: &Self) -> Self {
        let mut all = self.clone();
        others.0.iter().for_each(|(room, pods)| all.add(room, *pods));
        all
    }

    /// Whether so many more pods are sure to fit.
    pub fn leave_room(&self, room: &Rc<Room>, pods: u64) -> bool {
        self.taken_of(room).saturating_add(pods) <= room.free
    }

    /// Whether they are sure to fit, and also to displace no pod that has been promised room.
    pub fn admit(&self, room: &Rc<Room>, pods: u64) -> bool {
        let is_safe = |(other, _): &(Rc<Room>, u64)| {
            let lost = other.lost_to(room, pods);
            lost == 0 || self.leave_room(other, lost)
        };
        self.leave_room(room, pods) && self.0.iter().all(is_safe)
    }

    fn taken_of(&self, room: &Rc<Room>) -> u64 {
        let taken = |(other, pods): &(Rc<Room>, u64)| match Rc::ptr_eq(other, room) {
            true => *pods,
            false => room.lost_to(other, *pods),
        };
        self.0.iter().map(taken).fold(0, u64::saturating_add)
    }
}
