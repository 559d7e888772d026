//! Chooses the API through which the node should serve its devices.

use polydra_api::node_status::{CANNOT_MOVE_TO_DRA, MODE_LABEL, Mode};
use polydra_model::Labels;

use crate::state::node::NodeFacts;
use crate::state::serving::Stored;

/// The mode that the node should have.
pub struct ModeChoice {
    pub mode: Mode,
    /// Why that is not the mode that was asked for, if it is not.
    pub refusal: Option<ModeRefusal>,
}

/// Why the node does not move to the mode that its label or the flag asks for.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModeRefusal {
    #[error("the label {MODE_LABEL}={0} is ignored; expected dra, device-plugin or auto")]
    UnknownLabel(String),
    #[error("{CANNOT_MOVE_TO_DRA}: {0}")]
    DraUnusable(String),
    #[error(
        "the node cannot move to device-plugin mode until the pod {0} has ended, which got its \
         extended resource through DRA; it takes no more such pods"
    )]
    PodNeedsDra(String),
}

/// Follows the node's label, then the flag, and then the stored mode. A fresh node takes DRA if it
/// can.
///
/// A `dra_problem` keeps the node off DRA altogether. A `cdi_problem` only keeps it from moving
/// there.
pub fn choose(
    labels: &Labels,
    flag: Option<Mode>,
    stored: Option<Mode>,
    dra_problem: Option<&str>,
    cdi_problem: Option<&str>,
) -> ModeChoice {
    let current = match dra_problem {
        Some(_) => Mode::DevicePlugin,
        None => stored.or(flag).unwrap_or(Mode::Dra),
    };
    let refuse = |refusal| ModeChoice { mode: current, refusal: Some(refusal) };
    let requested = match labels.get(MODE_LABEL).map(String::as_str) {
        None | Some("auto") => flag,
        Some(value) => {
            match [Mode::Dra, Mode::DevicePlugin].into_iter().find(|mode| mode.as_str() == value) {
                Some(mode) => Some(mode),
                None => return refuse(ModeRefusal::UnknownLabel(value.into())),
            }
        }
    };
    match (requested, dra_problem.or(cdi_problem.filter(|_| current == Mode::DevicePlugin))) {
        (Some(Mode::Dra), Some(cause)) => refuse(ModeRefusal::DraUnusable(cause.into())),
        _ => ModeChoice { mode: requested.unwrap_or(current), refusal: None },
    }
}

/// Returns the state of a node that has stored none. `in_use` is the API through which the node
/// has holders already, if it has any.
///
/// A node whose autoscaler expects an extended resource starts in device-plugin mode, unless its
/// label or the flag asks for DRA.
pub fn first_state(
    node: &NodeFacts,
    flag: Option<Mode>,
    dra_problem: Option<&str>,
    in_use: Option<Mode>,
) -> Stored {
    let default = flag.or(node.autoscaler.map(|_| Mode::DevicePlugin));
    let choose = || choose(&node.labels, flag, default, dra_problem, None).mode;
    Stored::new(in_use.unwrap_or_else(choose))
}

/// Returns a warning for a node that is on DRA only because it has stored that mode, and whose
/// autoscaler does not cope with DRA.
pub fn autoscaler_problem(node: &NodeFacts, flag: Option<Mode>, mode: Mode) -> Option<String> {
    let is_chosen =
        flag.is_some() || node.labels.get(MODE_LABEL).is_some_and(|value| value != "auto");
    let autoscaler = node.autoscaler.filter(|autoscaler| autoscaler.minds_dra())?;
    (mode == Mode::Dra && !is_chosen).then(|| {
        format!(
            "{autoscaler}; label the node {MODE_LABEL}=device-plugin, or =dra if it is not \
             autoscaled"
        )
    })
}

#[cfg(test)]
mod tests {
    use Mode::{DevicePlugin, Dra};

    use super::*;

    #[test]
    fn a_fresh_autoscaled_node_takes_the_plugin_and_one_that_uses_dra_stays_and_says_so() {
        let node = |mode: &str| {
            let labels = serde_json::json!({"cluster-api/accelerator": "a", MODE_LABEL: mode});
            let node = serde_json::json!({"metadata": {"labels": labels}});
            NodeFacts::from(
                serde_json::from_value::<k8s_openapi::api::core::v1::Node>(node).unwrap(),
            )
        };
        for (label, flag, in_use, expected, is_reported) in [
            ("auto", None, None, DevicePlugin, false),
            ("dra", None, None, Dra, false),
            ("auto", Some(Dra), None, Dra, false),
            ("auto", None, Some(Dra), Dra, true),
        ] {
            let node = node(label);
            let stored = first_state(&node, flag, None, in_use).mode;
            let mode = choose(&node.labels, flag, Some(stored), None, None).mode;
            let problem = autoscaler_problem(&node, flag, mode);
            assert_eq!((mode, problem.is_some()), (expected, is_reported), "{label} {flag:?}");
        }
    }

    #[test]
    fn the_label_beats_the_flag_and_the_flag_beats_what_was_stored() {
        let no = Some("no");
        for (label, flag, stored, no_dra, no_cdi, expected, is_reported) in [
            (None, None, None, None, None, Dra, false),
            (None, None, None, no, None, DevicePlugin, false),
            (None, None, Some(DevicePlugin), None, None, DevicePlugin, false),
            (None, None, Some(Dra), no, None, DevicePlugin, false),
            (None, Some(Dra), Some(DevicePlugin), None, None, Dra, false),
            (Some("device-plugin"), Some(Dra), Some(Dra), None, None, DevicePlugin, false),
            (Some("DRA"), Some(Dra), Some(DevicePlugin), None, None, DevicePlugin, true),
            (Some("dra"), None, Some(DevicePlugin), no, None, DevicePlugin, true),
            (Some("dra"), None, Some(DevicePlugin), None, no, DevicePlugin, true),
            (Some("dra"), None, Some(Dra), None, no, Dra, false),
        ] {
            let labels = label.iter().map(|value| (MODE_LABEL.into(), value.to_string())).collect();
            let ModeChoice { mode, refusal: problem } =
                choose(&labels, flag, stored, no_dra, no_cdi);
            assert_eq!(
                (mode, problem.is_some()),
                (expected, is_reported),
                "{label:?} {flag:?} {stored:?}"
            );
        }
    }
}
