//! The sentences in which a decision is told.

use polydra_api::classes::{Preference, Spec};
use polydra_api::placement::{Hardware, Placement};

use super::owner::JobKey;

/// What a job got and why, and then what kept it from each kind of hardware that it prefers.
pub fn reason(
    key: &JobKey,
    class: &Spec,
    placement: &Placement,
    earlier: Option<&Hardware>,
    passed_over: &[String],
) -> String {
    let is_by_price = class.prefer == Some(Preference::Price);
    let order = if is_by_price { "cheapest" } else { "first" };
    let why = match earlier {
        Some(_) => "which its earlier pods ran on".into(),
        None => {
            let pods = count(placement.pods.into());
            format!("the {order} hardware of the class {} that can take its {pods}", key.class)
        }
    };
    let sentence = format!("{key} gets {}, {why}", name(placement));
    [&[sentence], passed_over].concat().join("; ")
}

pub fn name(Placement { hardware, fabric, .. }: &Placement) -> String {
    match fabric.as_deref() {
        None | Some("") => hardware.to_string(),
        Some(fabric) => format!("{hardware} in the fabric {fabric}"),
    }
}

pub fn count(pods: u64) -> String {
    format!("{pods} pod{}", if pods == 1 { "" } else { "s" })
}
