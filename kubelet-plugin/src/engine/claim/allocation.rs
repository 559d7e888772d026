//! Reads what a claim's allocation grants on this node.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Toleration;
use polydra_api::{DeviceConfig, DeviceConfigError};
use polydra_families::Families;
use polydra_kubernetes::objects::{self, AllocatedDevice, AllocationConfig};
use polydra_ledger::{Grant, is_uid};
use polydra_model::{DRIVER, Quantity, Reason, Share, Unit, split_replica};
use polydra_slices::UNHEALTHY_TAINT;
use serde_json::Value;

/// A claim's `status.allocation`, with the parameters of its opaque configs.
pub type Allocation = objects::Allocation<Value>;

/// Why an allocation cannot be turned into grants. A retry does not help.
#[derive(Debug, thiserror::Error)]
pub enum AllocationError {
    #[error("device {device} is in pool {pool}, not on node {node}")]
    OtherNode { device: String, pool: String, node: String },
    #[error("{0:?} is not a share ID")]
    BadShareId(String),
    #[error("{amount:?} is no amount of {}", unit.as_str())]
    BadAmount { amount: String, unit: Unit },
    #[error("the {origin}'s opaque config is invalid: {cause}")]
    Config { origin: &'static str, cause: DeviceConfigError },
    #[error(
        "the claim's opaque config is invalid: only an admin can set {0}, in a DeviceClass \
         or the node config"
    )]
    ForAdmins(String),
    #[error(
        "the claim's opaque config is invalid: only a DeviceClass can set passthrough; ask for \
         the class passthrough.polydra.dev"
    )]
    PassthroughInClaim,
}

/// One of our opaque configs.
struct ParsedConfig<'a> {
    /// The requests that the config applies to. Empty means all.
    requests: &'a [String],
    config: DeviceConfig,
}

/// Makes one grant for each of our results. Other drivers' results and configs are skipped.
pub fn grants(
    allocation: &Allocation,
    node: &str,
    families: &Families,
) -> Result<Vec<Grant>, AllocationError> {
    let configs = parse_configs(allocation, families)?;
    let grant = |result: &AllocatedDevice| {
        if result.pool != node {
            let (device, pool) = (result.device.clone(), result.pool.clone());
            return Err(AllocationError::OtherNode { device, pool, node: node.into() });
        }
        let applicable = configs.iter().filter(|parsed| applies(parsed.requests, &result.request));
        Ok(Grant {
            device: split_replica(&result.device).0.to_owned(),
            share: share(result)?,
            share_id: result.share_id.clone(),
            request: result.parent_request().to_owned(),
            subrequest: result.request.split_once('/').map(|(_, subrequest)| subrequest.to_owned()),
            admin_access: result.admin_access,
            config: combine(applicable.map(|parsed| &parsed.config)),
            ..Grant::default()
        })
    };
    our_results(allocation).map(grant).collect()
}

/// Our devices of this node. Unlike [`grants`], this does not depend on the configs being valid.
pub fn on_node(allocation: &Allocation, node: &str) -> polydra_ledger::Allocation {
    let allocated = |result: &AllocatedDevice| polydra_ledger::AllocatedDevice {
        request: result.parent_request().to_owned(),
        device: result.device.clone(),
    };
    our_results(allocation).filter(|result| result.pool == node).map(allocated).collect()
}

/// Our devices of this node for which the scheduler waits before it binds a pod.
pub fn awaited(allocation: &Allocation, node: &str) -> BTreeSet<String> {
    let awaited = our_results(allocation)
        .filter(|result| result.pool == node && !result.binding_conditions.is_empty());
    awaited.map(|result| result.device.clone()).collect()
}

/// How many bytes of memory the claim has asked for with the grant's share, if it is of capacity.
pub fn memory_asked(allocation: &Allocation, grant: &Grant) -> Option<u64> {
    let share_id = grant.share_id.as_ref()?;
    let result =
        our_results(allocation).find(|result| result.share_id.as_ref() == Some(share_id))?;
    result.consumed_capacity.get(Unit::Memory.as_str())?.parse::<Quantity>().ok()?.to_u64()
}

pub fn share_ids(allocation: &Allocation) -> BTreeSet<&String> {
    our_results(allocation).filter_map(|result| result.share_id.as_ref()).collect()
}

/// Whether a device-wide setting of the grant comes from the claim's config, which a tenant wrote,
/// and not only from its DeviceClass.
pub fn has_tenant_setting(allocation: &Allocation, grant: &Grant) -> bool {
    let request = match &grant.subrequest {
        Some(subrequest) => format!("{}/{subrequest}", grant.request),
        None => grant.request.clone(),
    };
    our_configs(allocation).any(|(config, parameters)| {
        let families = parameters.get("settings").and_then(Value::as_object).into_iter().flatten();
        let mut settings = families.filter_map(|(_, settings)| settings.as_object()).flatten();
        is_from_claim(config)
            && applies(&config.requests, &request)
            && settings.any(|(name, _)| grant.device_wide.contains_key(name))
    })
}

/// Whether a request that got the device tolerates our taint for this reason.
pub fn tolerates(allocation: &Allocation, device: &str, reason: Reason) -> bool {
    let is_any_or = |field: &Option<String>, wanted: &str| {
        field.as_deref().is_none_or(|text| text.is_empty() || text == wanted)
    };
    let covers = |toleration: &Toleration| {
        is_any_or(&toleration.key, UNHEALTHY_TAINT)
            && is_any_or(&toleration.effect, "NoSchedule")
            && (toleration.operator.as_deref() == Some("Exists")
                || toleration.value.as_deref() == Some(reason.as_str()))
    };
    our_results(allocation)
        .filter(|result| split_replica(&result.device).0 == device)
        .flat_map(|result| &result.tolerations)
        .any(covers)
}

fn our_results(allocation: &Allocation) -> impl Iterator<Item = &AllocatedDevice> {
    allocation.devices.results.iter().filter(|result| result.driver == DRIVER)
}

/// Each config for our driver, with its parameters.
fn our_configs(
    allocation: &Allocation,
) -> impl Iterator<Item = (&AllocationConfig<Value>, &Value)> {
    allocation.devices.config.iter().filter_map(|config| {
        let opaque = config.opaque.as_ref().filter(|opaque| opaque.driver == DRIVER)?;
        Some((config, &opaque.parameters))
    })
}

fn is_from_claim(config: &AllocationConfig<Value>) -> bool {
    config.source == "FromClaim"
}

/// Whether a config for these `requests` applies to a `request`, which may be `PARENT/SUBREQUEST`.
fn applies(requests: &[String], request: &str) -> bool {
    let parent = request.split_once('/').map_or(request, |(parent, _)| parent);
    requests.is_empty() || requests.iter().any(|name| name == request || name == parent)
}

/// Parses our configs, and sorts them weakest first: the class's come before the claim's, and each
/// keep their order. All are checked, since a mistake in one that loses is still a mistake.
fn parse_configs<'a>(
    allocation: &'a Allocation,
    families: &Families,
) -> Result<Vec<ParsedConfig<'a>>, AllocationError> {
    let guards = families.iter().flat_map(|family| family.info().guard_env);
    let reserved_env: Vec<_> = guards.map(|(name, _)| *name).collect();
    let mut configs = Vec::from_iter(our_configs(allocation));
    configs.sort_by_key(|(config, _)| is_from_claim(config));
    let parsed = configs.into_iter().map(|(source, parameters)| {
        let origin = if is_from_claim(source) { "claim" } else { "DeviceClass" };
        let invalid = |cause| AllocationError::Config { origin, cause };
        let config = DeviceConfig::parse(parameters, &reserved_env).map_err(invalid)?;
        config.check_settings(families.iter()).map_err(invalid)?;
        if config.passthrough && is_from_claim(source) {
            return Err(AllocationError::PassthroughInClaim);
        }
        if let Some(setting) = admins_setting(&config, families).filter(|_| is_from_claim(source)) {
            return Err(AllocationError::ForAdmins(setting));
        }
        Ok(ParsedConfig { requests: &source.requests, config })
    });
    parsed.collect()
}

/// The path of one of the config's settings that no tenant may give.
fn admins_setting(config: &DeviceConfig, families: &Families) -> Option<String> {
    config.settings.iter().find_map(|(family, settings)| {
        let mut declared = families.named(family)?.tuning()?.claim_settings().iter();
        let found = declared.find(|known| known.is_for_admins && settings.contains_key(known.name));
        Some(format!("settings.{family}.{}", found?.name))
    })
}

/// The strongest config wins, except that settings which it does not name stay. Otherwise a
/// tenant's unrelated config would drop the class's setting of a shared device, and so shut out the
/// other claims of the class. What any config requires stays required.
fn combine<'a>(weakest_first: impl Iterator<Item = &'a DeviceConfig>) -> DeviceConfig {
    weakest_first.fold(DeviceConfig::default(), |weaker, stronger| {
        let mut settings = weaker.settings;
        for (family, of_family) in stronger.settings.clone() {
            settings.entry(family).or_default().extend(of_family);
        }
        let enforced = &weaker.enforced | &stronger.enforced;
        let rdma = weaker.rdma || stronger.rdma;
        let passthrough = weaker.passthrough || stronger.passthrough;
        DeviceConfig { settings, enforced, rdma, passthrough, ..stronger.clone() }
    })
}

/// An allocation does not say how much the device has in all. So the share counts as the whole
/// device until `resolve_grants` fills in the total.
fn share(result: &AllocatedDevice) -> Result<Option<Share>, AllocationError> {
    if let Some(index) = split_replica(&result.device).1 {
        return Ok(Some(Share::of_replica(index, 1)));
    }
    let Some(share_id) = result.share_id.as_ref() else { return Ok(None) };
    if !is_uid(share_id) {
        return Err(AllocationError::BadShareId(share_id.clone()));
    }
    let consumed = |unit: Unit| Some((unit, result.consumed_capacity.get(unit.as_str())?));
    let Some((unit, text)) = consumed(Unit::Shares).or(consumed(Unit::Memory)) else {
        return Ok(None);
    };
    let amount = (text.parse::<Quantity>().ok().and_then(|quantity| quantity.to_u64()))
        .ok_or_else(|| AllocationError::BadAmount { amount: text.clone(), unit })?;
    Ok(Some(Share::new(unit, amount, amount.max(1))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(source: &str, requests: &[&str], mark: &str) -> Value {
        let parameters = json!({
            "apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "env": {"MARK": mark},
        });
        let opaque = json!({"driver": DRIVER, "parameters": parameters});
        json!({"source": source, "requests": requests, "opaque": opaque})
    }

    fn families() -> Families {
        Families::new(&Default::default())
    }

    fn result(driver: &str, request: &str) -> Value {
        json!({"driver": driver, "pool": "node", "device": "d", "request": request})
    }

    fn allocation(results: &[Value], config: &[Value]) -> Allocation {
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
            .find_map(|family| Some((family.name(), family.tuning()?.claim_settings().first()?)))
            .unwrap();
        let with = |source, value: Option<&str>| {
            let mut config = config(source, &[], source);
            if let Some(value) = value {
                config["opaque"]["parameters"]["settings"] = json!({family: {setting.name: value}});
            }
            config
        };
        let (of_class, of_claim) = (setting.values[0], setting.values[1]);
        for (asked, expected) in [(None, of_class), (Some(of_claim), of_claim)] {
            let configs = [with("FromClass", Some(of_class)), with("FromClaim", asked)];
            let allocation = allocation(&[result(DRIVER, "a")], &configs);
            let mut grant = grants(&allocation, "node", &families).unwrap().remove(0);
            grant.device_wide = grant.config.settings[family].clone();
            assert_eq!(grant.config.env["MARK"], "FromClaim");
            assert_eq!(grant.device_wide[setting.name], expected);
            assert_eq!(has_tenant_setting(&allocation, &grant), asked.is_some());
        }
    }

    #[test]
    fn what_one_config_requires_to_be_enforced_stays_required() {
        for lists in [[json!(["memory"]), json!([])], [json!([]), json!(["memory"])]] {
            let mut configs = ["FromClass", "FromClaim"].map(|source| config(source, &[], source));
            for (config, list) in configs.iter_mut().zip(lists) {
                config["opaque"]["parameters"]["enforced"] = list;
            }
            let allocation = allocation(&[result(DRIVER, "a")], &configs);
            let grant = grants(&allocation, "node", &families()).unwrap().remove(0);
            assert_eq!(grant.config.enforced, [polydra_api::Enforceable::Memory].into());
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
