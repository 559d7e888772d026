//! Which API the node should serve on.

use polydra_api::node_status::{MODE_LABEL, Mode};
use polydra_model::Labels;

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

#[cfg(test)]
mod tests {
    use Mode::{DevicePlugin, Dra};

    use super::*;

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
