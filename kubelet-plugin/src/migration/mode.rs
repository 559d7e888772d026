//! Which API the node should serve on.

use polydra_api::node_status::{MODE_LABEL, Mode};
use polydra_model::Labels;

use crate::state::node::NodeFacts;

/// The label, then the flag, then what the node stored; a fresh node takes DRA if it can. Also says
/// why a wish is not followed. `no_dra` is why the node cannot serve DRA at all, and `no_cdi` why
/// it should not move to it.
pub fn choose(
    labels: &Labels,
    flag: Option<Mode>,
    stored: Option<Mode>,
    no_dra: Option<&str>,
    no_cdi: Option<&str>,
) -> (Mode, Option<String>) {
    let as_it_was = match no_dra {
        Some(_) => Mode::DevicePlugin,
        None => stored.or(flag).unwrap_or(Mode::Dra),
    };
    let wish = match labels.get(MODE_LABEL).map(String::as_str) {
        None | Some("auto") => flag,
        Some(word) => {
            let known =
                [Mode::Dra, Mode::DevicePlugin].into_iter().find(|mode| mode.as_str() == word);
            if known.is_none() {
                let problem = format!(
                    "the label {MODE_LABEL}={word} is ignored; expected dra, device-plugin or auto"
                );
                return (as_it_was, Some(problem));
            }
            known
        }
    };
    match (wish, no_dra.or(no_cdi.filter(|_| as_it_was == Mode::DevicePlugin))) {
        (Some(Mode::Dra), Some(cause)) => {
            (as_it_was, Some(format!("the node cannot move to DRA: {cause}")))
        }
        (wish, _) => (wish.unwrap_or(as_it_was), None),
    }
}

/// The problem of a node that is on DRA only because it stored that, and whose autoscaler minds.
pub fn autoscaler_problem(node: &NodeFacts, flag: Option<Mode>, mode: Mode) -> Option<String> {
    let is_chosen =
        flag.is_some() || node.labels.get(MODE_LABEL).is_some_and(|word| word != "auto");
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
            let stored = crate::migration::first_state(&node, flag, None, in_use).mode;
            let (mode, _) = choose(&node.labels, flag, Some(stored), None, None);
            let problem = autoscaler_problem(&node, flag, mode);
            assert_eq!((mode, problem.is_some()), (expected, is_reported), "{label} {flag:?}");
        }
    }

    #[test]
    fn the_label_beats_the_flag_and_that_what_was_stored() {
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
            let labels = label.iter().map(|word| (MODE_LABEL.into(), word.to_string())).collect();
            let (mode, problem) = choose(&labels, flag, stored, no_dra, no_cdi);
            assert_eq!(
                (mode, problem.is_some()),
                (expected, is_reported),
                "{label:?} {flag:?} {stored:?}"
            );
        }
    }
}
