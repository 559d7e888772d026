//! The environment variables that tell a container what it has of a device.

use std::collections::BTreeMap;

use polydra_ledger::{Grant, Record};
use polydra_model::{Device, Family, Scope, Share, Unsupported, Variables};

pub type Env = BTreeMap<String, String>;

/// How the name of every [`device_variable`] starts.
pub const VARIABLE_PREFIX: &str = polydra_model::DEVICE_VARIABLE_PREFIX;

/// Why a claim's opaque config cannot be turned into variables.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EnvError {
    #[error("the opaque config does not suit device {device}: {cause}")]
    Unsuited { device: String, cause: Unsupported },
    #[error("the opaque config is invalid: env.{variable}: the driver sets this variable itself")]
    Reserved { variable: String },
}

/// The variable that shows a container to have this device. Each device has a variable of its own,
/// because a second claim would overwrite a list.
pub fn device_variable(device: &str) -> String {
    variable_name(VARIABLE_PREFIX, device)
}

fn variable_name(prefix: &str, device: &str) -> String {
    format!("{prefix}{}", device.to_uppercase().replace('-', "_"))
}

/// The variables that describe a share. Both sets are empty for a whole device.
#[derive(Default)]
pub struct ShareEnv {
    /// Our variables, which have the device in their names.
    pub of_device: Env,
    /// The family's variables, which frameworks read. They apply to the whole process.
    pub of_process: Env,
}

/// What each request of a record has of each device. A request may have several shares of one
/// device, and its containers are told their sum.
pub struct ShareSums<'a>(BTreeMap<RequestOnDevice<'a>, u64>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RequestOnDevice<'a> {
    request: &'a str,
    device: &'a str,
}

impl<'a> RequestOnDevice<'a> {
    fn of(grant: &'a Grant) -> Self {
        Self { request: &grant.request, device: &grant.device }
    }
}

impl<'a> ShareSums<'a> {
    pub fn of(record: &'a Record) -> Self {
        let mut sums = BTreeMap::<_, u64>::new();
        for grant in record.holding() {
            let Some(share) = &grant.share else { continue };
            let sum = sums.entry(RequestOnDevice::of(grant)).or_default();
            *sum = sum.saturating_add(share.amount);
        }
        Self(sums)
    }

    /// All that the grant's request has of the grant's device, or `None` if that is no share.
    pub fn of_grant(&self, grant: &'a Grant) -> Option<Share> {
        let share = grant.share.as_ref().filter(|_| !grant.admin_access)?;
        let amount = self.0.get(&RequestOnDevice::of(grant)).copied().unwrap_or(share.amount);
        Some(Share { amount, ..share.clone() })
    }

    /// The variables for one of the record's grants.
    pub fn env(&self, family: &dyn Family, device: &Device, grant: &'a Grant) -> ShareEnv {
        let Some(share) = self.of_grant(grant) else { return ShareEnv::default() };
        // The fraction is rounded down, so that what the device's holders are told never adds up
        // to more than the device.
        let fraction = (share.fraction() * 1e6).floor() / 1e6;
        let mut of_device = Env::new();
        of_device.insert(variable_name("POLYDRA_SHARE_", &device.name), fraction.to_string());
        if let Some(bytes) = device.memory.bytes {
            let memory = share.of_memory(bytes).to_string();
            of_device.insert(variable_name("POLYDRA_MEMORY_", &device.name), memory);
        }
        let of_process = family.sharing().map(|sharing| sharing.share_env(device, &share));
        ShareEnv { of_device, of_process: of_process.unwrap_or_default() }
    }
}

/// The variables through which the family applies the grant's settings.
pub fn of_settings(family: &dyn Family, device: &Device, grant: &Grant) -> Result<Env, EnvError> {
    let Some(tuning) = family.tuning() else { return Ok(Env::new()) };
    let settings = grant.config.settings.get(family.name()).filter(|_| !grant.admin_access);
    let env = (tuning.settings_env(device, &settings.cloned().unwrap_or_default()))
        .map_err(|cause| EnvError::Unsuited { device: device.name.clone(), cause })?;
    check_not_configured(&env, [grant])?;
    Ok(env)
}

/// Fails if the config of any of the grants sets one of our variables.
pub fn check_not_configured<'a>(
    ours: &Env,
    grants: impl IntoIterator<Item = &'a Grant>,
) -> Result<(), EnvError> {
    let mut configured = grants.into_iter().flat_map(|grant| grant.config.env.keys());
    match configured.find(|name| ours.contains_key(*name)) {
        Some(name) => Err(EnvError::Reserved { variable: name.clone() }),
        None => Ok(()),
    }
}

/// Makes the checks by which the hook finds that something else, such as a second claim, has
/// overwritten the variables that one holder has for one family.
pub struct VariableChecks<'a> {
    pub family: &'a str,
    pub record: &'a Record,
}

impl VariableChecks<'_> {
    /// Returns `None` if there is no variable to check.
    pub fn of(&self, scope: Scope, values: &Env, devices: &[&Device]) -> Option<Variables> {
        let Record { name, uid, .. } = self.record;
        (!values.is_empty()).then(|| Variables {
            values: values.clone(),
            // An `Allocate` response has no name.
            claim: if name.is_empty() { uid } else { name }.clone(),
            family: self.family.into(),
            devices: devices.iter().map(|device| device.name.clone()).collect(),
            scope,
        })
    }
}
