//! Which devices a DeviceClass selects, for the commands that count by class.

use polydra_slices::Release;
use serde_json::{Value, json};

use super::cel::{Judge, Verdict};
use super::fleet::Fleet;

/// For each class, given by its selectors, and each device, given by its driver and its entry in a
/// slice: whether it is selected, if that can be told here.
pub fn membership(
    classes: &[Vec<&str>],
    devices: &[(&str, Value)],
) -> serde_json::Result<Vec<Vec<Option<bool>>>> {
    let slice = |(at, (driver, device)): (usize, &(&str, Value))| {
        let pool = json!({"name": at.to_string(), "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": driver, "pool": pool, "devices": [device]});
        serde_json::from_value(json!({"spec": spec}))
    };
    let slices = devices.iter().enumerate().map(slice).collect::<Result<_, _>>()?;
    let fleet = Fleet::new(Vec::new(), slices, Release::new(0, 0));
    let mut in_order = Vec::from_iter(&fleet.devices);
    in_order.sort_by_cached_key(|device| device.pool.parse::<usize>().ok());
    let mut judge = Judge::new(&fleet);
    let of_class = |selectors: &Vec<&str>| {
        let clauses: Vec<_> = selectors.iter().flat_map(|own| judge.clauses(own)).collect();
        let verdicts = in_order.iter().map(|device| clauses.iter().map(|own| own.on(device)).min());
        let selects = |verdict| match verdict {
            None | Some(&Verdict::Yes) => Some(true),
            Some(Verdict::No | Verdict::Error(_)) => Some(false),
            Some(Verdict::Unknown(_)) => None,
        };
        verdicts.map(selects).collect()
    };
    Ok(classes.iter().map(of_class).collect())
}
