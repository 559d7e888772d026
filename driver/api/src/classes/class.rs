//! The cluster-scoped object, for `kube::Api<AcceleratorClass>`.

use std::borrow::Cow;

use k8s_openapi::ClusterResourceScope;
use kube::api::{ObjectMeta, TypeMeta};
use polydra_model::DRIVER;
use serde::{Deserialize, Serialize};

use crate::classes::{Spec, Status};

pub const KIND: &str = "AcceleratorClass";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AcceleratorClass {
    #[serde(flatten)]
    pub types: Option<TypeMeta>,
    #[serde(default)]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

impl kube::Resource for AcceleratorClass {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        KIND.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        DRIVER.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1beta1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "acceleratorclasses".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
