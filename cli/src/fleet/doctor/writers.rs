//! Who RBAC lets write classes and slices. They decide which hardware a pod gets.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Subject};
use kube::ResourceExt;
use kube::api::ListParams;
use polydra_model::DRIVER;

use super::{Check, Facts, Finding, Status};
use crate::cluster::Access;
use crate::fleet::read::Reader;
use crate::wire::{Meta, slim};

const GUARDED: [(&str, &str); 3] = [
    (DRIVER, "acceleratorclasses"),
    ("resource.k8s.io", "deviceclasses"),
    ("resource.k8s.io", "resourceslices"),
];
const VERBS: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];
/// The binding of the admission policy that holds an agent to its own node's slices.
const CONFINEMENT: &str = "polydra-node";

slim! {
    struct Named { metadata: Meta }
}

/// A RoleBinding grants nothing on what is in no namespace.
pub struct Rbac {
    roles: Access<Vec<ClusterRole>>,
    bindings: Access<Vec<ClusterRoleBinding>>,
    policies: Access<Vec<Named>>,
}

impl Rbac {
    pub async fn read(reader: &Reader<'_>) -> Result<Self> {
        let (rbac, admission) =
            (Some("rbac.authorization.k8s.io/v1"), Some("admissionregistration.k8s.io/v1"));
        let (roles, bindings, policies) = tokio::try_join!(
            reader.list(rbac, None, "clusterroles", ListParams::default()),
            reader.list(rbac, None, "clusterrolebindings", ListParams::default()),
            reader.list(
                admission,
                None,
                "validatingadmissionpolicybindings",
                ListParams::default()
            ),
        )?;
        Ok(Self { roles, bindings, policies })
    }

    /// Each with the name of its binding.
    fn writers(&self, group: &str, resource: &str) -> Vec<(&Subject, String)> {
        let has = |all: &[String], name: &str| all.iter().any(|own| own == name || own == "*");
        let lets = |rule: &PolicyRule| {
            has(rule.api_groups.as_deref().unwrap_or_default(), group)
                && has(rule.resources.as_deref().unwrap_or_default(), resource)
                && VERBS.iter().any(|verb| has(&rule.verbs, verb))
        };
        let roles = self.roles.items().iter();
        let roles: HashMap<_, _> =
            roles.map(|own| (own.name_any(), own.rules.iter().flatten().any(lets))).collect();
        let bindings =
            self.bindings.items().iter().filter(|own| roles.get(&own.role_ref.name) == Some(&true));
        bindings
            .flat_map(|own| own.subjects.iter().flatten().map(|subject| (subject, own.name_any())))
            .collect()
    }
}

fn is_everyone(subject: &Subject) -> bool {
    let all = [
        "system:authenticated",
        "system:unauthenticated",
        "system:serviceaccounts",
        "system:anonymous",
    ];
    all.contains(&subject.name.as_str())
}

/// The cluster's admins and controllers, and our own programs.
fn is_expected(subject: &Subject, binding: &str, ours: &HashSet<&str>) -> bool {
    match subject.namespace.as_deref().filter(|_| subject.kind == "ServiceAccount") {
        Some("kube-system") if binding.starts_with("system:") => true,
        Some(namespace) => ours.contains(namespace) && subject.name.starts_with("polydra-"),
        None => {
            ["system:masters", "kubeadm:cluster-admins"].contains(&&*subject.name)
                || subject.name.starts_with("system:kube-")
        }
    }
}

pub fn check(facts: &Facts, rbac: &Rbac) -> Vec<Finding> {
    let mut check = Check::new("access");
    let is_read = check.needs(&rbac.roles, "clusterroles")
        && check.needs(&rbac.bindings, "clusterrolebindings");
    if !is_read || facts.objects.dra.is_none() {
        return check.1;
    }
    let ours: HashSet<_> =
        facts.agents.items().iter().map(|pod| pod.metadata.namespace.as_str()).collect();
    for (group, resource) in GUARDED {
        let mut writers = rbac.writers(group, resource);
        writers.retain(|(subject, binding)| !is_expected(subject, binding, &ours));
        let named = |everyone| {
            writers.iter().filter(move |own| is_everyone(own.0) == everyone).map(
                |(subject, binding)| {
                    let namespace = subject.namespace.iter().map(|name| format!("{name}/"));
                    format!(
                        "{} {}{} (by {binding})",
                        subject.kind,
                        String::from_iter(namespace),
                        subject.name
                    )
                },
            )
        };
        let fix = "kubectl edit clusterrolebinding NAME, and take out whoever should not choose \
                   what hardware pods get";
        check.add_for(
            named(true),
            Status::Failed,
            format!("nearly anyone can write {resource}"),
            fix,
        );
        check.add_for(
            named(false),
            Status::Info,
            format!("beside the cluster's admins and Polydra, these can write {resource}"),
            fix,
        );
    }
    let is_confined = rbac.policies.items().iter().any(|own| own.metadata.name == CONFINEMENT);
    if check.needs(&rbac.policies, "validatingadmissionpolicybindings")
        && !is_confined
        && !ours.is_empty()
    {
        let message = format!(
            "without the admission policy binding {CONFINEMENT}, an agent can write any node's \
             slices"
        );
        check.add(Status::Warning, message, "helm upgrade restores it");
    }
    check.or_ok(
        "only the cluster's admins and controllers, and Polydra, can write classes and slices",
    )
}
