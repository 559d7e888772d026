//! Who else writes a vendor's DaemonSet, and so may undo our change to it.
//!
//! A tool such as Helm or Argo CD leaves alone a field that its source does not set. But the
//! required node affinity is one value. If the source sets it, a rule that we add either fails the
//! tool's next apply with a conflict, or is undone by it, which brings the vendor's plugin back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;

use super::daemon_set::DaemonSet;

/// The name under which the API server records our writes.
pub const FIELD_MANAGER: &str = "polydra-migrate";
const REQUIRED_AFFINITY: &str = "/f:spec/f:template/f:spec/f:affinity/f:nodeAffinity/f:\
                                 requiredDuringSchedulingIgnoredDuringExecution";

/// Names the tool that applies the DaemonSet, such as `Helm release gpu/plugin`. Flux's HelmRelease
/// comes before Helm, since it is what runs Helm.
pub fn tool(set: &DaemonSet) -> Option<String> {
    let flux = |kind: &str, group: &str| {
        let part = |part: &str| set.label(&format!("{group}.toolkit.fluxcd.io/{part}"));
        Some(format!("Flux {kind} {}/{}", part("namespace")?, part("name")?))
    };
    let argo = || {
        let id = set.annotation("argocd.argoproj.io/tracking-id");
        let is_from_argo = other_managers(set).any(|(manager, _)| manager.starts_with("argocd"));
        let instance = set.label("app.kubernetes.io/instance").filter(|_| is_from_argo);
        let name = id.or(set.label("argocd.argoproj.io/instance")).or(instance)?;
        Some(format!("Argo CD application {}", name.split(':').next()?))
    };
    let helm = || {
        let part = |part: &str| set.annotation(&format!("meta.helm.sh/release-{part}"));
        Some(format!("Helm release {}/{}", part("namespace")?, part("name")?))
    };
    let rendered = || {
        let is_from_helm = set.label("app.kubernetes.io/managed-by") == Some("Helm");
        is_from_helm.then(|| "a rendered Helm chart".to_owned())
    };
    let applier = || {
        let mut managers = other_managers(set);
        let (manager, _) =
            managers.find(|(_, entry)| entry.operation.as_deref() == Some("Apply"))?;
        Some(format!("the field manager {manager}"))
    };
    (flux("HelmRelease", "helm").or_else(|| flux("Kustomization", "kustomize")))
        .or_else(argo)
        .or_else(helm)
        .or_else(rendered)
        .or_else(applier)
}

/// Names the controller in the cluster that manages the DaemonSet, such as a vendor's operator.
pub fn controller(set: &DaemonSet) -> Option<String> {
    let owner = set.metadata.owner_references.iter().flatten().next();
    let is_add_on = set.label("addonmanager.kubernetes.io/mode") == Some("Reconcile");
    let owner = owner.map(|owner| format!("{} {}", owner.kind, owner.name));
    owner.or(is_add_on.then(|| "the add-on manager".into()))
}

/// Whether a tool has applied the required node affinity as it is now, with any rule of ours in it.
pub fn has_applied_affinity(set: &DaemonSet) -> bool {
    let mut fields = other_managers(set).filter_map(|(_, entry)| entry.fields_v1.as_ref());
    tool(set).is_some() && fields.any(|fields| fields.0.pointer(REQUIRED_AFFINITY).is_some())
}

/// The name and the entry of each field manager but this command.
fn other_managers(set: &DaemonSet) -> impl Iterator<Item = (&str, &ManagedFieldsEntry)> {
    let entries = set.metadata.managed_fields.iter().flatten();
    let named = entries.filter_map(|entry| Some((entry.manager.as_deref()?, entry)));
    named.filter(|(manager, _)| *manager != FIELD_MANAGER)
}
