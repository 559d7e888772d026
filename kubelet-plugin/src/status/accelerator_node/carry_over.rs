//! Carries the devices' activity over a restart of the agent.
//!
//! A new agent cannot tell whether a device is useful until it has watched it for a while. Until
//! then it keeps what the previous agent wrote. Otherwise each restart would write every busy
//! node's object twice: once to remove the activity, and once to restore it.

use serde_json::Value;

const DEVICES: &str = "/status/devices";

/// Copies a device's activity from the `stored` object to the `new` one, unless something that the
/// agent knows of the device contradicts it.
pub fn fill_unknown_activity(new: &mut Value, stored: &Value) {
    let stored_devices = stored.pointer(DEVICES).and_then(Value::as_array).into_iter().flatten();
    for device in new.pointer_mut(DEVICES).and_then(Value::as_array_mut).into_iter().flatten() {
        let stored = stored_devices.clone().find(|stored| is_consistent(device, stored));
        let activity = stored.and_then(|stored| stored.get("activity"));
        if let Some((device, activity)) = device.as_object_mut().zip(activity) {
            device.insert("activity".into(), activity.clone());
        }
    }
}

/// Whether `stored` is the same device, with the same holders and health, and agrees with every
/// part of the activity that is known now.
fn is_consistent(device: &Value, stored: &Value) -> bool {
    let stored_activity = |field: &str| stored.get("activity")?.get(field);
    let mut known = device.get("activity").and_then(Value::as_object).into_iter().flatten();
    ["name", "holders", "health"].iter().all(|field| stored.get(field) == device.get(field))
        && known.all(|(field, value)| stored_activity(field) == Some(value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn activity_outlasts_a_restart_only_while_nothing_contradicts_it() {
        let object = |holder, activity: &Value| {
            let device = json!({"name": "a", "holders": [holder], "activity": activity});
            json!({"status": {"devices": [device]}})
        };
        let busy = json!({"active": true, "useful": true});
        for (holder, activity, is_kept) in [
            ("same", json!({"active": true}), true),
            ("same", Value::Null, true),
            ("same", json!({"active": true, "useful": false}), false),
            ("same", json!({"active": false}), false),
            ("other", json!({"active": true}), false),
        ] {
            let mut new = object(holder, &activity);
            fill_unknown_activity(&mut new, &object("same", &busy));
            assert_eq!(new, object(holder, if is_kept { &busy } else { &activity }));
        }
    }
}
