//! The CustomResourceDefinitions that the chart installs.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps,
};
use kube::CustomResourceExt;

use crate::acceptance::AcceptanceRun;
use crate::classes::{self, AcceleratorClass};
use crate::node_status::{self, AcceleratorNode};

/// The definitions of our three resources. `chart/definitions/` holds the `spec` of each, and the
/// test `crds` of this crate keeps those files current.
pub fn definitions() -> [CustomResourceDefinition; 3] {
    [AcceleratorClass::crd(), AcceleratorNode::crd(), AcceptanceRun::crd()].map(complete)
}

/// Adds what the attributes of `CustomResource` cannot say.
fn complete(mut definition: CustomResourceDefinition) -> CustomResourceDefinition {
    let kind = definition.spec.names.kind.as_str();
    for version in &mut definition.spec.versions {
        if kind == node_status::KIND {
            // An AcceleratorNode is nothing but a status, which its agent writes together with the
            // object. A status subresource would make that two requests.
            version.subresources = None;
        }
        let root = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut());
        let Some(root) = root else { continue };
        root.title = None;
        forbid_nulls(root);
        if kind == classes::KIND {
            let properties = root.properties.get_or_insert_default();
            properties.insert("metadata".into(), classes::metadata_schema());
        }
    }
    definition
}

/// kube marks optional fields as nullable. The API server would then store a `null` that it
/// otherwise drops.
fn forbid_nulls(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    schema.properties.iter_mut().flat_map(BTreeMap::values_mut).for_each(forbid_nulls);
}
