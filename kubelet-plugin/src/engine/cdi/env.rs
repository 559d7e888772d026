//! The variables that tell a container what it has of one device.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use polydra_model::{Device, Family, Scope, Share, Variables};

use polydra_ledger::{Grant, Record};

pub type Env = BTreeMap<String, String>;

pub const VARIABLE_PREFIX: &str = polydra_model::DEVICE_VARIABLE_PREFIX;

/// Each device has a variable of its own, because a second claim would overwrite a list.
pub fn device_variable(device: &str) -> String {
    variable_name(VARIABLE_PREFIX, device)
}

fn variable_name(prefix: &str, device: &str) -> String {
    format!("{prefix}{}", device.to_uppercase().replace('-', "_"))
}

/// Our variables for this device, and the family's, which reach the whole process. A request may
/// have several shares of one device, and is told their sum.
pub fn of_share(
    family: &dyn Family,
    device: &Device,
    grant: &Grant,
    record: &Record,
) -> (Env, Env) {
    let Some(own) = grant.share.as_ref().filter(|_| !grant.admin_access) else {
        return Default::default();
    };
    let together = record
        .holding()
        .filter(|other| (&other.device, &other.request) == (&grant.device, &grant.request));
    let amounts = together.filter_map(|other| Some(other.share.as_ref()?.amount));
    let share = Share { amount: amounts.fold(0, u64::saturating_add), ..own.clone() };
    let mut env = Env::new();
    // Rounded down, so that what siblings are told never adds up to more than the device.
    let fraction = (share.fraction() * 1e6).floor() / 1e6;
    env.insert(variable_name("POLYDRA_SHARE_", &device.name), fraction.to_string());
    if let Some(bytes) = device.memory.bytes {
        env.insert(
            variable_name("POLYDRA_MEMORY_", &device.name),
            share.of_memory(bytes).to_string(),
        );
    }
    (env, family.sharing().map(|sharing| sharing.share_env(device, &share)).unwrap_or_default())
}

pub fn of_settings(family: &dyn Family, device: &Device, grant: &Grant) -> Result<Env> {
    let settings = grant.config.settings.get(family.name()).filter(|_| !grant.admin_access);
    let env = family.tuning().map_or(Ok(Default::default()), |tuning| {
        tuning.settings_env(device, &settings.cloned().unwrap_or_default())
    });
    let env = env.map_err(|cause| {
        anyhow!("the opaque config does not suit device {}: {cause}", device.name)
    })?;
    refuse_clash(&env, [grant])?;
    Ok(env)
}

pub fn refuse_clash<'a>(ours: &Env, grants: impl IntoIterator<Item = &'a Grant>) -> Result<()> {
    let mut configured = grants.into_iter().flat_map(|grant| grant.config.env.keys());
    if let Some(name) = configured.find(|name| ours.contains_key(*name)) {
        bail!("the opaque config is invalid: env.{name}: the driver sets this variable itself");
    }
    Ok(())
}

/// Makes the checks that the hook runs on one claim's variables for one family.
pub struct Checks<'a> {
    pub family: &'a str,
    pub record: &'a Record,
}

impl Checks<'_> {
    /// `None` if there is no variable to check.
    pub fn of(&self, scope: Scope, values: &Env, devices: &[&Device]) -> Option<Variables> {
        // A device plugin's answer has no name.
        let Record { name, uid, .. } = self.record;
        (!values.is_empty()).then(|| Variables {
            values: values.clone(),
            claim: if name.is_empty() { uid } else { name }.clone(),
            family: self.family.into(),
            devices: devices.iter().map(|device| device.name.clone()).collect(),
            scope,
        })
    }
}
