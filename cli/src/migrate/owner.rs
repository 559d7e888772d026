//! The tool that applies a vendor's DaemonSet again and again, and what to commit to its source.
//!
//! A tool leaves alone a field that its source does not set. But the required node affinity is one
//! value, so a rule that we add to the tool's own either fails its next apply with a conflict, or is
//! undone by it, which brings the vendor's plugin back.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::ResourceExt;

/// The name under which the API server records our writes.
pub const FIELD_MANAGER: &str = "polydra-migrate";
const REQUIRED_AFFINITY: &str = "/f:spec/f:template/f:spec/f:affinity/f:nodeAffinity/f:\
                                 requiredDuringSchedulingIgnoredDuringExecution";

/// Such as `Helm release gpu/plugin`. Flux's HelmRelease comes first, since it drives Helm.
pub fn tool(set: &DaemonSet) -> Option<String> {
    let (labels, annotations) = (set.labels(), set.annotations());
    let flux = |kind: &str, group: &str| {
        let part = |part: &str| labels.get(&format!("{group}.toolkit.fluxcd.io/{part}"));
        Some(format!("Flux {kind} {}/{}", part("namespace")?, part("name")?))
    };
    let argo = || {
        let id = annotations.get("argocd.argoproj.io/tracking-id");
        let is_argos = managers(set).any(|(manager, _)| manager.starts_with("argocd"));
        let instance = labels.get("app.kubernetes.io/instance").filter(|_| is_argos);
        let name = id.or(labels.get("argocd.argoproj.io/instance")).or(instance)?;
        Some(format!("Argo CD application {}", name.split(':').next()?))
    };
    let helm = || {
        let part = |part: &str| annotations.get(&format!("meta.helm.sh/release-{part}"));
        Some(format!("Helm release {}/{}", part("namespace")?, part("name")?))
    };
    let rendered = || {
        let is_helms =
            labels.get("app.kubernetes.io/managed-by").is_some_and(|tool| tool == "Helm");
        is_helms.then(|| "a rendered Helm chart".to_owned())
    };
    let applier = || {
        let mut all = managers(set);
        let (manager, _) = all.find(|(_, entry)| entry.operation.as_deref() == Some("Apply"))?;
        Some(format!("the field manager {manager}"))
    };
    (flux("HelmRelease", "helm").or_else(|| flux("Kustomization", "kustomize")))
        .or_else(argo)
        .or_else(helm)
        .or_else(rendered)
        .or_else(applier)
}

/// Whether a tool has applied the required node affinity as it is now, with any rule of ours in it.
pub fn has_applied_affinity(set: &DaemonSet) -> bool {
    let mut fields = managers(set).filter_map(|(_, entry)| entry.fields_v1.as_ref());
    tool(set).is_some() && fields.any(|fields| fields.0.pointer(REQUIRED_AFFINITY).is_some())
}

/// All but us.
fn managers(set: &DaemonSet) -> impl Iterator<Item = (&str, &ManagedFieldsEntry)> {
    let named =
        set.managed_fields().iter().filter_map(|entry| Some((entry.manager.as_deref()?, entry)));
    named.filter(|(manager, _)| *manager != FIELD_MANAGER)
}
