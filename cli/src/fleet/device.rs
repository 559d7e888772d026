//! One device as the commands show it, whoever serves it. Its JSON is a public contract.

use std::borrow::Cow;

use polydra_api::node_status::Activity;
use serde::{Serialize, Serializer};

use super::dra::Offer;
use super::objects::Health;
use crate::wire::attributes::Attributes;

/// Sums of fractions are inexact.
const SLACK: f64 = 1e-6;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Device<'a> {
    pub node: &'a str,
    pub name: &'a str,
    /// 1, except for a device plugin's resource that no agent tells apart into devices.
    #[serde(serialize_with = "amount")]
    pub count: f64,
    /// How many of those the scheduler may use.
    #[serde(serialize_with = "amount")]
    pub allocatable: f64,
    pub family: &'a str,
    pub model: &'a str,
    #[serde(rename = "memoryGiB")]
    pub memory_gib: Option<u64>,
    pub health: Health,
    pub api: Api,
    /// The DRA driver that offers it.
    pub driver: &'a str,
    /// The extended resource that it counts as.
    pub resource: &'a str,
    /// Whether another vendor's software serves it; `None` if that cannot be told.
    pub theirs: Option<bool>,
    pub excluded: bool,
    pub holders: Vec<Holder<'a>>,
    /// Whether it may have holders that the user cannot see.
    pub holders_hidden: bool,
    pub activity: Activity,
    pub software: Software<'a>,
    pub attributes: &'a Attributes,
    /// What slices publish of it: itself, its replicas or its parts on demand.
    #[serde(skip)]
    pub offers: Vec<&'a Offer>,
    /// Whether its node or its agent has gone silent, so that what they last said may be untrue.
    #[serde(skip)]
    pub is_stale: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Api {
    #[serde(rename = "DRA")]
    Dra,
    DevicePlugin,
    None,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Software<'a> {
    pub product: &'a str,
    pub driver_version: &'a str,
    pub firmware_version: &'a str,
    pub os_image: &'a str,
    pub kernel_version: &'a str,
    pub container_runtime_version: &'a str,
    pub agent_version: &'a str,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder<'a> {
    pub namespace: &'a str,
    /// Empty for a pod that a device plugin admitted.
    pub claim: &'a str,
    pub pods: Vec<Cow<'a, str>>,
    /// In devices.
    #[serde(serialize_with = "amount")]
    pub amount: f64,
    /// The profiles of its parts on demand.
    pub parts: Vec<&'a str>,
    pub admin_access: bool,
    /// Whether the agent has prepared its claim; `None` where no agent says.
    pub prepared: Option<bool>,
    #[serde(skip)]
    pub uid: &'a str,
}

impl<'a> Device<'a> {
    /// One of which nothing else is known.
    pub fn new(node: &'a str, name: &'a str) -> Self {
        Self {
            node,
            name,
            count: 1.0,
            allocatable: 0.0,
            family: "",
            model: "",
            memory_gib: None,
            health: Health::of("Unknown", ""),
            api: Api::None,
            driver: "",
            resource: "",
            theirs: None,
            excluded: false,
            holders: Vec::new(),
            holders_hidden: false,
            activity: Activity::default(),
            software: Software::default(),
            attributes: Attributes::NONE,
            offers: Vec::new(),
            is_stale: false,
        }
    }

    /// With the facts of our own attributes.
    pub fn with(self, attributes: &'a Attributes) -> Self {
        Self {
            model: attributes.text("model"),
            memory_gib: attributes.number("memoryGiB").filter(|gib| *gib > 0),
            resource: attributes.text("resourceName"),
            attributes,
            ..self
        }
    }

    /// A claim or pod that has several shares or parts of it is one holder.
    pub fn hold(&mut self, holder: Holder<'a>) {
        match self.holders.iter_mut().find(|own| own.uid == holder.uid) {
            Some(own) => {
                own.amount += holder.amount;
                own.admin_access &= holder.admin_access;
                own.parts.extend(holder.parts);
            }
            None => self.holders.push(holder),
        }
    }

    /// How much of it is held, by one namespace or by all.
    pub fn held(&self, namespace: Option<&str>) -> f64 {
        let holders = self.holders.iter();
        let counted = holders.filter(|own| namespace.is_none_or(|name| own.namespace == name));
        counted.fold(0.0, |sum, own| sum + own.amount)
    }

    /// How much of it has no holder that we know of.
    pub fn unheld(&self) -> f64 {
        Some(self.count - self.held(None)).filter(|rest| *rest > SLACK).unwrap_or(0.0)
    }

    /// How much of it is known to be there for the asking.
    pub fn free(&self) -> f64 {
        let rest = self.allocatable - self.held(None);
        if rest > SLACK && !self.holders_hidden { rest } else { 0.0 }
    }
}

impl Health {
    pub fn of(state: &str, reason: &str) -> Self {
        Self { state: state.into(), reason: reason.into(), message: String::new() }
    }

    pub fn is_unhealthy(&self) -> bool {
        self.state == "Unhealthy"
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Amount(#[serde(serialize_with = "amount")] pub f64);

/// A number of devices, without the noise of adding fractions, and whole where it is.
pub fn amount<S: Serializer>(devices: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    match (devices * 1e4).round() / 1e4 {
        whole if whole.fract() == 0.0 => serializer.serialize_u64(whole as u64),
        rounded => serializer.serialize_f64(rounded),
    }
}
