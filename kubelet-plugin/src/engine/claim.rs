//! Reads what an allocation grants on this node.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::resource::v1::{
    AllocationResult, DeviceAllocationConfiguration, DeviceRequestAllocationResult,
    DeviceToleration,
};
use polydra_api::DeviceConfig;
use polydra_families::Families;
use polydra_model::{DRIVER, Reason, Share, Unit, split_replica};
use polydra_slices::{UNHEALTHY_TAINT, whole_number};
use serde_json::Value;

use polydra_ledger::{AllocatedDevice, Allocation, Grant, is_uid};

/// One grant for each of our results. Other drivers' results and configs are theirs.
pub fn grants(
    allocation: &AllocationResult,
    node: &str,
    families: &Families,
) -> Result<Vec<Grant>> {
    let devices = allocation.devices.as_ref();
    let configs = configs(
        devices.and_then(|devices| devices.config.as_deref()).unwrap_or_default(),
        families,
    )?;
    let results = devices.and_then(|devices| devices.results.as_deref()).unwrap_or_default();
    let grants = results.iter().filter(|result| result.driver == DRIVER).map(|result| {
        ensure!(
            result.pool == node,
            "device {} is in pool {}, not on node {node}",
            result.device,
            result.pool
        );
        let request = parent_request(result);
        let applies = |requests: &[String]| {
            requests.is_empty()
                || requests.iter().any(|name| *name == result.request || name == request)
        };
        Ok(Grant {
            device: split_replica(&result.device).0.to_owned(),
            share: share(result)?,
            share_id: result.share_id.clone(),
            request: request.to_owned(),
            subrequest: result.request.split_once('/').map(|(_, own)| own.to_owned()),
            admin_access: result.admin_access.unwrap_or(false),
            config: combine(configs.iter().filter(|own| applies(own.0)).map(|own| &own.1)),
            ..Grant::default()
        })
    });
    grants.collect()
}

/// Our devices of this node. Unlike [`grants`], it does not depend on the configs being valid.
pub fn allocated(allocation: &AllocationResult, node: &str) -> Allocation {
    let results = allocation.devices.iter().flat_map(|devices| devices.results.iter().flatten());
    let ours = results.filter(|result| result.driver == DRIVER && result.pool == node);
    ours.map(|result| AllocatedDevice {
        request: parent_request(result).to_owned(),
        device: result.device.clone(),
    })
    .collect()
}

pub fn share_ids(allocation: &AllocationResult) -> BTreeSet<&String> {
    let results = allocation.devices.iter().flat_map(|devices| devices.results.iter().flatten());
    let ours = results.filter(|result| result.driver == DRIVER);
    ours.filter_map(|result| result.share_id.as_ref()).collect()
}

/// The kubelet knows a subrequest only by its parent's name.
fn parent_request(result: &DeviceRequestAllocationResult) -> &str {
    result.request.split_once('/').map_or(result.request.as_str(), |(parent, _)| parent)
}

/// The strongest wins, but for settings that it does not name. Otherwise a tenant's unrelated config
/// would drop the class's setting of a shared device, and so shut out the other claims of the class.
fn combine<'a>(weakest_first: impl Iterator<Item = &'a DeviceConfig>) -> DeviceConfig {
    weakest_first.fold(DeviceConfig::default(), |weaker, stronger| {
        let mut settings = weaker.settings;
        for (family, own) in stronger.settings.clone() {
            settings.entry(family).or_default().extend(own);
        }
        DeviceConfig { settings, ..stronger.clone() }
    })
}

/// As if it were all that the device has, since an allocation does not give the total.
fn share(result: &DeviceRequestAllocationResult) -> Result<Option<Share>> {
    if let Some(index) = split_replica(&result.device).1 {
        return Ok(Some(Share::of_replica(index, 1)));
    }
    let Some(id) = result.share_id.as_ref() else { return Ok(None) };
    ensure!(is_uid(id), "{id:?} is not a share ID");
    let consumed =
        |unit: Unit| Some((unit, result.consumed_capacity.as_ref()?.get(unit.as_str())?));
    let Some((unit, quantity)) = consumed(Unit::Shares).or(consumed(Unit::Memory)) else {
        return Ok(None);
    };
    let amount = whole_number(&quantity.0)
        .with_context(|| format!("{:?} is no amount of {}", quantity.0, unit.as_str()))?;
    Ok(Some(Share { unit, amount, total: amount.max(1), replica: None }))
}

/// Whether a device-wide setting of a grant comes from the claim's own config, and so from a tenant.
pub fn has_own_setting(allocation: &AllocationResult, grant: &Grant) -> bool {
    let full = grant.subrequest.as_ref().map(|own| format!("{}/{own}", grant.request));
    let names_one = |parameters: &Value| {
        let families = parameters.get("settings").and_then(Value::as_object).into_iter().flatten();
        let mut names = families.filter_map(|(_, own)| own.as_object()).flat_map(|own| own.keys());
        names.any(|name| grant.device_wide.contains_key(name))
    };
    let mut configs = allocation.devices.iter().flat_map(|devices| devices.config.iter().flatten());
    configs.any(|config| {
        let requests = config.requests.as_deref().unwrap_or_default();
        config.source == "FromClaim"
            && config
                .opaque
                .as_ref()
                .is_some_and(|own| own.driver == DRIVER && names_one(&own.parameters.0))
            && (requests.is_empty()
                || requests
                    .iter()
                    .any(|name| *name == grant.request || Some(name) == full.as_ref()))
    })
}

/// Whether the request that got the device accepts our taint with this value.
pub fn tolerates(allocation: &AllocationResult, device: &str, reason: Reason) -> bool {
    let is_any_or = |field: &Option<String>, wanted: &str| {
        field.as_deref().is_none_or(|text| text.is_empty() || text == wanted)
    };
    let covers = |toleration: &DeviceToleration| {
        is_any_or(&toleration.key, UNHEALTHY_TAINT)
            && is_any_or(&toleration.effect, "NoSchedule")
            && (toleration.operator.as_deref() == Some("Exists")
                || toleration.value.as_deref() == Some(reason.as_str()))
    };
    let results = allocation.devices.iter().flat_map(|devices| devices.results.iter().flatten());
    results
        .filter(|result| result.driver == DRIVER && split_replica(&result.device).0 == device)
        .flat_map(|result| result.tolerations.iter().flatten())
        .any(covers)
}

/// Ours, weakest first: the class's before the claim's, and within each in order. All are checked,
/// since a mistake in one that loses is still a mistake.
fn configs<'a>(
    all: &'a [DeviceAllocationConfiguration],
    families: &Families,
) -> Result<Vec<(&'a [String], DeviceConfig)>> {
    let guards = families.iter().flat_map(|family| family.info().guard_env);
    let reserved_env: Vec<_> = guards.map(|(name, _)| *name).collect();
    let mut ours: Vec<_> = all
        .iter()
        .filter_map(|config| {
            Some((config, config.opaque.as_ref().filter(|opaque| opaque.driver == DRIVER)?))
        })
        .collect();
    ours.sort_by_key(|(config, _)| config.source == "FromClaim");
    let parsed = ours.into_iter().map(|(config, opaque)| {
        let origin = if config.source == "FromClaim" { "claim" } else { "DeviceClass" };
        let settings = DeviceConfig::parse(&opaque.parameters.0, &reserved_env)
            .and_then(|own| own.check_settings(families.iter()).map(|()| own))
            .with_context(|| format!("the {origin}'s opaque config is invalid"))?;
        Ok((config.requests.as_deref().unwrap_or_default(), settings))
    });
    parsed.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(source: &str, requests: &[&str], mark: &str) -> Value {
        let parameters = json!({"apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "env": {"MARK": mark}});
        json!({"source": source, "requests": requests, "opaque": {"driver": DRIVER, "parameters": parameters}})
    }

    fn families() -> Families {
        Families::new(&Default::default())
    }

    fn result(driver: &str, request: &str) -> Value {
        json!({"driver": driver, "pool": "node", "device": "d", "request": request})
    }

    fn allocation(results: &[Value], config: &[Value]) -> AllocationResult {
        serde_json::from_value(json!({"devices": {"results": results, "config": config}})).unwrap()
    }

    #[test]
    fn claim_beats_class_later_beats_earlier_and_a_parent_covers_its_subrequests() {
        let results = ["a", "b/big", "c/small", "d"].map(|request| result(DRIVER, request));
        let configs = [
            config("FromClaim", &["a", "b"], "earlier"),
            config("FromClaim", &["a"], "later"),
            config("FromClaim", &["c/small"], "sub"),
            config("FromClaim", &["c/big"], "other sub"),
            config("FromClass", &[], "class"),
        ];
        let grants = grants(&allocation(&results, &configs), "node", &families()).unwrap();
        let won: Vec<_> = grants
            .iter()
            .map(|grant| (grant.request.as_str(), grant.config.env["MARK"].as_str()))
            .collect();
        assert_eq!(won, [("a", "later"), ("b", "earlier"), ("c", "sub"), ("d", "class")]);
    }

    #[test]
    fn a_claims_config_keeps_the_settings_of_its_class_that_it_does_not_name() {
        let families = families();
        let (family, setting) = families
            .iter()
            .find_map(|own| Some((own.name(), own.tuning()?.claim_settings().first()?)))
            .unwrap();
        let with = |source, value: Option<&str>| {
            let mut config = config(source, &[], source);
            if let Some(value) = value {
                config["opaque"]["parameters"]["settings"] = json!({family: {setting.name: value}});
            }
            config
        };
        let (of_class, own) = (setting.values[0], setting.values[1]);
        for (asked, expected) in [(None, of_class), (Some(own), own)] {
            let configs = [with("FromClass", Some(of_class)), with("FromClaim", asked)];
            let allocation = allocation(&[result(DRIVER, "a")], &configs);
            let mut grant = grants(&allocation, "node", &families).unwrap().remove(0);
            grant.device_wide = grant.config.settings[family].clone();
            assert_eq!(grant.config.env["MARK"], "FromClaim");
            assert_eq!(grant.device_wide[setting.name], expected);
            assert_eq!(has_own_setting(&allocation, &grant), asked.is_some());
        }
    }

    #[test]
    fn only_a_toleration_of_our_taint_counts() {
        for (toleration, tolerated) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": UNHEALTHY_TAINT, "operator": "Equal", "value": "memory"}), true),
            (json!({"key": UNHEALTHY_TAINT, "operator": "Equal", "value": "link"}), false),
            (json!({"key": "other", "operator": "Exists"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
        ] {
            let mut result = result(DRIVER, "a");
            result["tolerations"] = json!([toleration]);
            assert_eq!(
                tolerates(&allocation(&[result], &[]), "d", Reason::Memory),
                tolerated,
                "{toleration}"
            );
        }
    }

    #[test]
    fn other_drivers_are_skipped_and_other_nodes_refused() {
        let theirs =
            json!({"source": "FromClaim", "opaque": {"driver": "other", "parameters": {"any": 1}}});
        let allocation = allocation(&[result("other", "a"), result(DRIVER, "b")], &[theirs]);
        assert_eq!(grants(&allocation, "node", &families()).unwrap().len(), 1);
        assert!(
            grants(&allocation, "elsewhere", &families())
                .unwrap_err()
                .to_string()
                .contains("not on node elsewhere")
        );
    }
}
