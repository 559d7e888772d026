//! The kinds of hardware that a class offers a pod, and the room that each has for it.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Toleration;
use polydra_api::classes::{AcceleratorClass, Attributes, Check, Spec, Variant};
use polydra_api::placement::{Hardware, QUICK_COUNT, Wiring};
use polydra_kubernetes::objects::HostRequests;
use polydra_model::Value;

use super::demand::Shape;
use super::nodes::{Closed, HOSTNAME_LABEL, NodeFacts, Usage};
use super::room::Room;
use super::sets::SetCounter;
use crate::fleet::{Fleet, Spare};

/// The cluster at one moment.
pub struct World<'a> {
    pub classes: &'a BTreeMap<String, AcceleratorClass>,
    pub fleet: &'a Fleet,
    pub nodes: &'a BTreeMap<String, NodeFacts>,
    pub usage: &'a Usage,
}

/// One kind of hardware, for pods of one shape.
pub struct Offer {
    pub hardware: Hardware,
    /// One of the devices. Any of them would choose the same images.
    pub sample: Arc<Attributes>,
    /// What a pod gets added to its tolerations.
    pub tolerations: Vec<Toleration>,
    /// How a claim's devices are connected unless it says otherwise. `None` if no node has a set of
    /// the size that the pod asks for.
    pub wiring: Option<Wiring>,
    /// Why the first of the nodes that take no such pod does not.
    pub closed: Option<String>,
    /// The host names of the nodes that have many free devices, but too few for the pod. An older
    /// scheduler would take seconds to rule out each of them, and place no other pod meanwhile.
    pub slow_nodes: Vec<String>,
    anywhere: Rc<Room>,
    /// The nodes that are in no fabric count as one whose name is empty.
    pub fabrics: BTreeMap<String, Rc<Room>>,
}

impl Offer {
    /// The room in one fabric, or with `None` in all of them.
    pub fn room(&self, fabric: Option<&str>) -> Option<&Rc<Room>> {
        fabric.map_or(Some(&self.anywhere), |fabric| self.fabrics.get(fabric))
    }
}

/// The devices of one kind that one node has in one fabric.
struct Host<'a> {
    position: usize,
    name: &'a str,
    facts: &'a NodeFacts,
    fabric: &'a str,
    devices: Vec<Spare<'a>>,
}

/// The offers for each shape. Each is worked out once, since it takes a pass over every device.
pub struct Surveys<'a> {
    pub world: &'a World<'a>,
    known: Vec<(Rc<Shape>, Offers)>,
}

type Offers = Rc<[Rc<Offer>]>;

impl<'a> Surveys<'a> {
    pub fn new(world: &'a World<'a>) -> Self {
        Self { world, known: Vec::new() }
    }

    /// The offers for a shape, with the preferred one first.
    pub fn offers(&mut self, shape: &Rc<Shape>) -> Offers {
        if let Some((_, offers)) = self.known.iter().find(|(known, _)| known == shape) {
            return offers.clone();
        }
        let class = self.world.classes.get(&shape.class);
        let offers = class.map(|class| survey(self.world, &class.spec, shape)).unwrap_or_default();
        let offers: Rc<[_]> = offers.into_iter().map(Rc::new).collect();
        self.known.push((shape.clone(), offers.clone()));
        offers
    }

    pub fn offer(&mut self, shape: &Rc<Shape>, hardware: &Hardware) -> Option<Rc<Offer>> {
        self.offers(shape).iter().find(|offer| offer.hardware == *hardware).cloned()
    }
}

fn survey(world: &World, class: &Spec, shape: &Shape) -> Vec<Offer> {
    let mut offers: Vec<_> = (hosts_by_hardware(world, class, shape).into_iter())
        .filter_map(|(hardware, hosts)| offer(world, class, shape, hardware, &hosts))
        .collect();
    let preferred = class.preferred();
    // A class that allows a share or a partition is content with one, so whole devices come last.
    offers.sort_by_key(|Offer { hardware, sample, .. }| {
        let rank = preferred.iter().position(|listed| listed.name == hardware.implementation);
        let memory = match sample.get("memoryGiB") {
            Some(Value::Int(gib)) => *gib,
            _ => 0,
        };
        (rank, !hardware.shared, hardware.partition.is_empty(), memory)
    });
    offers
}

fn hosts_by_hardware<'a>(
    world: &World<'a>,
    class: &Spec,
    shape: &Shape,
) -> BTreeMap<Rc<Hardware>, Vec<Host<'a>>> {
    let rules = class.rules();
    let variant = shape.implementation().map_or(Variant::Whole, Variant::Implementation);
    let mut checks = Vec::from_iter(shape.requests.iter().flat_map(|(_, asked)| asked.checks()));
    // Several shares could all be of one device, which is not what a count above one asks for.
    let wants_shares = class.capabilities.require_shared
        || shape
            .requests
            .iter()
            .all(|(_, asked)| asked.count == 1 || asked.capabilities.require_shared);
    checks.extend((!wants_shares).then_some(Check::Flag("shared", false)));
    let classify = |kind: &Attributes| {
        let is_wanted =
            rules.selects(variant, kind) && checks.iter().all(|check| check.holds(kind));
        let implementation = rules.implementation_of(kind).map_or("", |found| &found.name);
        is_wanted.then(|| Rc::new(Hardware::of(implementation, kind)))
    };
    let (mut by_kind, mut hosts) = (HashMap::new(), BTreeMap::<_, Vec<Host>>::new());
    for (position, (name, facts)) in world.nodes.iter().enumerate() {
        for spare in world.fleet.spares(name) {
            // Devices that are alike share their attributes, so the address stands for the kind.
            let (kind, fabric) = (&spare.device.attributes, &*spare.device.fabric);
            let hardware = by_kind.entry(Arc::as_ptr(kind)).or_insert_with(|| classify(kind));
            let Some(hardware) = hardware else { continue };
            let hosts = hosts.entry(hardware.clone()).or_default();
            let mut of_node = hosts.iter_mut().rev().take_while(|host| host.position == position);
            match of_node.find(|host| host.fabric == fabric) {
                Some(host) => host.devices.push(spare),
                None => hosts.push(Host { position, name, facts, fabric, devices: vec![spare] }),
            }
        }
    }
    hosts
}

fn offer(
    world: &World,
    class: &Spec,
    shape: &Shape,
    hardware: Rc<Hardware>,
    hosts: &[Host],
) -> Option<Offer> {
    let sample = hosts.first()?.devices.first()?.device.attributes.clone();
    let tolerations = tolerations(class, &hardware, &sample);
    let wiring = [Wiring::Island, Wiring::Group].into_iter().find(|wiring| {
        let counter = SetCounter::new(shape, *wiring);
        hosts.iter().any(|host| counter.pods(&host.devices, |spare| spare.total) > 0)
    });
    let counter = SetCounter::new(shape, wiring.unwrap_or(Wiring::Island));
    let new_room = || Room::new(&hardware, shape.devices());
    let (mut anywhere, mut fabrics, mut closed) = (new_room(), BTreeMap::new(), None);
    let is_large = shape.requests.iter().any(|(_, request)| request.count > QUICK_COUNT);
    let mut slow_nodes = Vec::new();
    for Host { position, name, facts, fabric, devices } in hosts {
        let pods_beside = |used| pods_that_fit(shape.host, facts.allocatable, used);
        let when_idle = pods_beside(HostRequests::default());
        let refusal = facts.refusal(name, &shape.constraints, &tolerations);
        if let Some(refusal) = refusal.or((when_idle == 0).then_some(Closed::TooSmall)) {
            closed.get_or_insert_with(|| refusal.to_string());
            continue;
        }
        let free_sets = counter.pods(devices, |spare| spare.free);
        let free_devices = devices.iter().filter(|spare| spare.free > 0);
        if is_large && free_sets == 0 && free_devices.count() >= QUICK_COUNT as usize {
            slow_nodes.extend(facts.labels.get(HOSTNAME_LABEL).cloned());
        }
        let total = counter.pods(devices, |spare| spare.total).min(when_idle);
        if total == 0 {
            continue;
        }
        let free = free_sets.min(pods_beside(world.usage.on(name)));
        let in_fabric = fabrics.entry(*fabric).or_insert_with(|| {
            let mut room = new_room();
            room.topology = facts.labels.get("polydra.dev/topology").cloned().unwrap_or_default();
            room
        });
        in_fabric.add_node(*position, free, total);
        anywhere.add_node(*position, free, total);
    }
    let fabrics = fabrics.into_iter().map(|(name, room)| (name.to_owned(), Rc::new(room)));
    Some(Offer {
        hardware: Hardware::clone(&hardware),
        sample,
        tolerations,
        wiring,
        closed,
        slow_nodes,
        anywhere: Rc::new(anywhere),
        fabrics: fabrics.collect(),
    })
}

/// Clusters taint their accelerator nodes with the name of the vendor's resource, and Kubernetes
/// lets a pod that asks for that resource tolerate it. A pod that asks for a class gets the same.
fn tolerations(class: &Spec, hardware: &Hardware, device: &Attributes) -> Vec<Toleration> {
    let resource = Some(device.text("resourceName")).filter(|name| !name.is_empty());
    let usual = resource.map(|name| Toleration {
        key: Some(name.into()),
        operator: Some("Exists".into()),
        effect: Some("NoSchedule".into()),
        ..Toleration::default()
    });
    let listed = class.implementation(&hardware.implementation).into_iter();
    listed.flat_map(|listed| listed.tolerations.clone()).chain(usual).collect()
}

fn pods_that_fit(each: HostRequests, allocatable: HostRequests, used: HostRequests) -> u64 {
    let cpu = (allocatable.cpu - used.cpu).whole_times(each.cpu);
    let memory = (allocatable.memory - used.memory).whole_times(each.memory);
    cpu.into_iter().chain(memory).min().unwrap_or(u64::MAX)
}
