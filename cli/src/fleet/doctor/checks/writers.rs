//! Who RBAC lets write classes and slices. Whoever can decides which hardware a pod gets.

use std::collections::HashSet;

use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};
use kube::ResourceExt;
use polydra_model::DRIVER;

use crate::fleet::doctor::facts::{Authorization, Facts};
use crate::fleet::doctor::finding::{Check, Finding, Status};

/// The API group and the name of each resource that matters.
const GUARDED: [(&str, &str); 3] = [
    (DRIVER, "acceleratorclasses"),
    ("resource.k8s.io", "deviceclasses"),
    ("resource.k8s.io", "resourceslices"),
];
const WRITE_VERBS: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];
/// The users and groups that stand for nearly anyone.
const EVERYONE: [&str; 4] = [
    "system:authenticated",
    "system:unauthenticated",
    "system:serviceaccounts",
    "system:anonymous",
];
/// The binding of the admission policy that confines an agent to its own node's slices.
const CONFINEMENT: &str = "polydra-node";

/// A subject that may write a resource.
struct Writer<'a> {
    subject: &'a Subject,
    /// The name of the ClusterRoleBinding that lets it.
    binding: String,
}

pub fn check(facts: &Facts) -> Vec<Finding> {
    let (mut check, authorization) = (Check::new("access"), &facts.authorization);
    let is_read = check.needs(&authorization.roles, "clusterroles")
        && check.needs(&authorization.role_bindings, "clusterrolebindings");
    if !is_read || facts.objects.dra_version.is_none() {
        return check.findings;
    }
    let our_namespaces: HashSet<_> =
        facts.agents.items().iter().map(|pod| pod.metadata.namespace.as_str()).collect();
    for (group, resource) in GUARDED {
        let (broad, named): (Vec<_>, Vec<_>) = writers(authorization, group, resource)
            .into_iter()
            .filter(|writer| !writer.is_expected(&our_namespaces))
            .partition(|writer| EVERYONE.contains(&writer.subject.name.as_str()));
        let fix = "kubectl edit clusterrolebinding NAME, and take out whoever should not choose \
                   what hardware pods get";
        let message = format!("nearly anyone can write {resource}");
        check.add_for(broad.iter().map(Writer::describe), Status::Failed, message, fix);
        let message =
            format!("beside the cluster's admins and Polydra, these can write {resource}");
        check.add_for(named.iter().map(Writer::describe), Status::Info, message, fix);
    }
    let policy_bindings = &authorization.policy_bindings;
    let is_confined =
        policy_bindings.items().iter().any(|binding| binding.metadata.name == CONFINEMENT);
    if check.needs(policy_bindings, "validatingadmissionpolicybindings")
        && !is_confined
        && !our_namespaces.is_empty()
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

fn writers<'a>(authorization: &'a Authorization, group: &str, resource: &str) -> Vec<Writer<'a>> {
    let covers =
        |listed: &[String], name: &str| listed.iter().any(|item| item == name || item == "*");
    let allows_writing = |rule: &PolicyRule| {
        covers(rule.api_groups.as_deref().unwrap_or_default(), group)
            && covers(rule.resources.as_deref().unwrap_or_default(), resource)
            && WRITE_VERBS.iter().any(|verb| covers(&rule.verbs, verb))
    };
    let roles: HashSet<_> = (authorization.roles.items().iter())
        .filter(|role| role.rules.iter().flatten().any(allows_writing))
        .map(ResourceExt::name_any)
        .collect();
    let mut writers = Vec::new();
    for binding in authorization.role_bindings.items() {
        if roles.contains(&binding.role_ref.name) {
            let subjects = binding.subjects.iter().flatten();
            writers.extend(subjects.map(|subject| Writer { subject, binding: binding.name_any() }));
        }
    }
    writers
}

impl Writer<'_> {
    /// Whether it is one of the cluster's admins or controllers, or one of our own programs.
    fn is_expected(&self, our_namespaces: &HashSet<&str>) -> bool {
        let Subject { kind, namespace, name, .. } = self.subject;
        match namespace.as_deref().filter(|_| kind == "ServiceAccount") {
            Some("kube-system") if self.binding.starts_with("system:") => true,
            Some(namespace) => our_namespaces.contains(namespace) && name.starts_with("polydra-"),
            None => {
                ["system:masters", "kubeadm:cluster-admins"].contains(&name.as_str())
                    || name.starts_with("system:kube-")
            }
        }
    }

    fn describe(&self) -> String {
        let Subject { kind, namespace, name, .. } = self.subject;
        let namespace = namespace.as_ref().map(|name| format!("{name}/")).unwrap_or_default();
        format!("{kind} {namespace}{name} (by {})", self.binding)
    }
}
