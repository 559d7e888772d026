//! A new agent cannot tell what is useful until it has watched for a while. Meanwhile its
//! predecessor's verdicts stand, or each restart would write every busy node's object twice.

use serde_json::Value;

/// Fills what `new` does not know of a device's activity from `stored`, if nothing else about the
/// device differs.
pub fn keep_verdicts(new: &mut Value, stored: &Value) {
    const DEVICES: &str = "/status/devices";
    let before = stored.pointer(DEVICES).and_then(Value::as_array).into_iter().flatten();
    for device in new.pointer_mut(DEVICES).and_then(Value::as_array_mut).into_iter().flatten() {
        let is_it = |old: &&Value| {
            let agrees =
                |(name, own): (&String, &Value)| old.get("activity")?.get(name).map(|it| it == own);
            let mut known = device.get("activity").and_then(Value::as_object).into_iter().flatten();
            ["name", "holders", "health"].iter().all(|field| old.get(field) == device.get(field))
                && known.all(|verdict| agrees(verdict) == Some(true))
        };
        let verdicts = before.clone().find(is_it).and_then(|old| old.get("activity"));
        if let Some((device, verdicts)) = device.as_object_mut().zip(verdicts) {
            device.insert("activity".into(), verdicts.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_verdict_outlasts_a_restart_only_while_nothing_speaks_against_it() {
        let object = |holder, activity: &Value| json!({"status": {"devices": [{"name": "a", "holders": [holder], "activity": activity}]}});
        let busy = json!({"active": true, "useful": true});
        for (holder, activity, is_kept) in [
            ("same", json!({"active": true}), true),
            ("same", Value::Null, true),
            ("same", json!({"active": true, "useful": false}), false),
            ("same", json!({"active": false}), false),
            ("other", json!({"active": true}), false),
        ] {
            let mut new = object(holder, &activity);
            keep_verdicts(&mut new, &object("same", &busy));
            assert_eq!(new, object(holder, if is_kept { &busy } else { &activity }));
        }
    }
}
