//! The resources and annotations with which pods ask HAMi for NVIDIA's GPUs.

use crate::catalog::{ATTRIBUTES, Selector};

/// How many MiB of each GPU a container needs.
pub const MEMORY: &str = "nvidia.com/gpumem";

/// Why no claim stands for one of HAMi's resources on its own. `None` for any other resource.
pub fn refusal(resource: &str) -> Option<&'static str> {
    Some(match resource {
        MEMORY => "HAMi's memory converts only beside nvidia.com/gpu: 1, and not to a class",
        "nvidia.com/gpumem-percentage" => "a claim asks for memory in bytes; use nvidia.com/gpumem",
        "nvidia.com/gpucores" | "nvidia.com/priority" => {
            "Polydra does not limit a share's compute as HAMi does; remove this to do without"
        }
        _ => return None,
    })
}

/// The CEL for the choice that one of HAMi's annotations makes, or why there is none.
pub fn annotation(key: &str, value: &str) -> Option<Result<String, &'static str>> {
    let values = || value.split(',').map(str::trim);
    let ids = || Selector::Any(values().map(|id| Selector::equals("id", id)).collect()).cel();
    let not = |cel: String| format!("!({cel})");
    Some(match key.strip_prefix("nvidia.com/")? {
        "use-gputype" => card_types(values()),
        "nouse-gputype" => card_types(values()).map(not),
        "use-gpuuuid" => Ok(ids()),
        "nouse-gpuuuid" => Ok(not(ids())),
        "numa-bind" if value != "false" => {
            Err("write the claim yourself, with a constraint on resource.kubernetes.io/numaNode")
        }
        "vgpu-mode" if value != "hami-core" => {
            Err("ask for a MIG profile's resource, or set up sharing in the node config")
        }
        _ => return None,
    })
}

/// HAMi looks for each name anywhere in a card's product name, so `A10` also means an A100, and
/// `H200` a GH200. A model is that product name without its spaces, memory and form factor.
fn card_types<'a>(names: impl Iterator<Item = &'a str>) -> Result<String, &'static str> {
    let names: Vec<_> = names.map(str::to_ascii_lowercase).collect();
    if !names.iter().all(|name| is_model_number(name)) {
        return Err("only model numbers such as A100 or 4090 can become a selector");
    }
    let model = format!("{ATTRIBUTES}.model");
    Ok(format!(r#"has({model}) && {model}.matches("(^|g|[gr]tx|quadro)({})")"#, names.join("|")))
}

/// Whether this is a name such as `t4`, `l40s`, `gb200` or `4090`.
fn is_model_number(name: &str) -> bool {
    let number = name.trim_start_matches(|letter: char| letter.is_ascii_lowercase());
    let suffix = number.trim_start_matches(|digit: char| digit.is_ascii_digit());
    let (letters, digits) = (name.len() - number.len(), number.len() - suffix.len());
    matches!((letters, digits), (1 | 2, 1..=4) | (0, 4)) && ["", "s", "g"].contains(&suffix)
}
