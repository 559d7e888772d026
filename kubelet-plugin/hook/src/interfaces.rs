//! Lends a device's network interfaces to its pod.
//!
//! The pod gets a pass-through MACVLAN of the same name and address. The interface itself stays on
//! the host, and the loan ends with the pod's network, so there is nothing to undo.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoMacVlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage, MacVlanMode,
};
use netlink_packet_route::route::{RouteAttribute, RouteFlags, RouteHeader, RouteMessage};
use rustix::io::Errno;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::netlink::Netlink;

/// How long to wait for an interface that the previous pod had. The kernel removes a pod's network
/// namespace a moment after the pod has gone.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
/// The MACVLAN is created under this name and then renamed, because older kernels refuse to create
/// it under a name that is taken on the host.
const TEMPORARY_NAME: &str = "polydra-new";

/// Lends these interfaces to the pod of process `pid`. One that is absent or down is skipped.
pub fn lend(pid: u32, names: &[String]) -> Result<()> {
    let network =
        File::open(format!("/proc/{pid}/ns/net")).context("cannot open the pod's network")?;
    let host = Netlink::open()?;
    move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
        .context("cannot enter the pod's network")?;
    let pod = Netlink::open()?;
    for name in names {
        lend_one(&host, &pod, &network, name)
            .with_context(|| format!("cannot lend the interface {name}"))?;
    }
    Ok(())
}

fn lend_one(host: &Netlink, pod: &Netlink, network: &File, name: &str) -> Result<()> {
    // The pod has it already if it uses the host's network, or from an earlier container.
    if find(pod, name)?.is_some() {
        return Ok(());
    }
    let Some(lower) = find(host, name)?.filter(|link| link.header.flags.contains(LinkFlags::Up))
    else {
        return Ok(());
    };
    let index = create(host, pod, network, lower.header.index)?;
    let mut link = LinkMessage::default();
    link.header.index = index;
    link.attributes = vec![LinkAttribute::IfName(name.into())];
    pod.request(Message::SetLink(link.clone()), 0)?;
    (link.header.flags, link.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
    let ready = pod
        .request(Message::SetLink(link.clone()), 0)
        .and_then(|_| copy_ipv4(host, pod, lower.header.index, index));
    // Delete a half-configured interface, or the next attempt would take it for a finished one.
    ready
        .inspect_err(|_| drop(pod.request(Message::DelLink(link), 0)))
        .context("cannot give it its addresses and routes")
}

/// Creates the MACVLAN on the host's interface `lower`, and returns its index in the pod.
fn create(host: &Netlink, pod: &Netlink, network: &File, lower: u32) -> Result<u32> {
    let mut link = LinkMessage::default();
    link.attributes = vec![
        LinkAttribute::IfName(TEMPORARY_NAME.into()),
        LinkAttribute::Link(lower),
        LinkAttribute::NetNsFd(network.as_raw_fd()),
        LinkAttribute::LinkInfo(vec![
            LinkInfo::Kind(InfoKind::MacVlan),
            LinkInfo::Data(InfoData::MacVlan(vec![InfoMacVlan::Mode(MacVlanMode::Passthrough)])),
        ]),
    ];
    let started = Instant::now();
    while let Err(error) = host.request(Message::NewLink(link.clone()), NLM_F_CREATE | NLM_F_EXCL) {
        if started.elapsed() > RELEASE_TIMEOUT {
            return Err(error).context("another pod may still have it");
        }
        sleep(RELEASE_TIMEOUT / 50);
    }
    Ok(find(pod, TEMPORARY_NAME)?.context("it did not appear in the pod")?.header.index)
}

/// Copies the IPv4 addresses and gateway routes of the host's interface `from` to the pod's
/// interface `to`, as a routed fabric needs. The host's default route is left out.
fn copy_ipv4(host: &Netlink, pod: &Netlink, from: u32, to: u32) -> io::Result<()> {
    for message in host.list(Message::GetAddress(AddressMessage::default()))? {
        if let Message::NewAddress(mut address) = message
            && address.header.index == from
        {
            address.header.index = to;
            address.attributes.retain(|attribute| {
                matches!(
                    attribute,
                    AddressAttribute::Local(IpAddr::V4(_))
                        | AddressAttribute::Address(IpAddr::V4(_))
                )
            });
            if !address.attributes.is_empty() {
                pod.request(Message::NewAddress(address), NLM_F_CREATE)?;
            }
        }
    }
    let mut ipv4_routes = RouteMessage::default();
    ipv4_routes.header.address_family = AddressFamily::Inet;
    for message in host.list(Message::GetRoute(ipv4_routes))? {
        if let Message::NewRoute(mut route) = message
            && route.header.table == RouteHeader::RT_TABLE_MAIN
            && route.header.destination_prefix_length > 0
            && route.attributes.contains(&RouteAttribute::Oif(from))
            && route
                .attributes
                .iter()
                .any(|attribute| matches!(attribute, RouteAttribute::Gateway(_)))
        {
            route.header.flags &= RouteFlags::Onlink;
            route.attributes.retain(|attribute| {
                matches!(
                    attribute,
                    RouteAttribute::Destination(_)
                        | RouteAttribute::Gateway(_)
                        | RouteAttribute::Priority(_)
                )
            });
            route.attributes.push(RouteAttribute::Oif(to));
            pod.request(Message::NewRoute(route), NLM_F_CREATE | NLM_F_APPEND)?;
        }
    }
    Ok(())
}

fn find(namespace: &Netlink, name: &str) -> io::Result<Option<LinkMessage>> {
    let mut wanted = LinkMessage::default();
    wanted.attributes.push(LinkAttribute::IfName(name.into()));
    match namespace.request(Message::GetLink(wanted), 0).map(|mut answers| answers.pop()) {
        Ok(Some(Message::NewLink(link))) => Ok(Some(link)),
        Ok(_) => Err(ErrorKind::InvalidData.into()),
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NODEV) => Ok(None),
        Err(error) => Err(error),
    }
}
