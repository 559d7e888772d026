//! DeviceClasses, which have the same shape in every version.

use polydra_model::DRIVER;

use super::metadata::{HasMetadata, Metadata};
use crate::slim;

slim! {
    /// A named set of devices that a claim can ask for.
    struct DeviceClass {
        /// The class's metadata.
        metadata: Metadata,
        /// Which devices it has.
        spec: DeviceClassSpec,
    }

    /// A DeviceClass's `spec`, without its opaque configs.
    struct DeviceClassSpec {
        /// A device must match all of them. With none, the class has every driver's devices.
        selectors: Vec<DeviceSelector>,
        /// The extended resource that the class offers to serve, or empty.
        extended_resource_name: String,
    }

    /// One condition on a device.
    struct DeviceSelector {
        /// The only kind of selector that the API has.
        cel: CelExpression,
    }

    /// A selector in the Common Expression Language.
    struct CelExpression {
        /// The source text.
        expression: String,
    }
}

impl HasMetadata for DeviceClass {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl DeviceClassSpec {
    /// The source text of each selector.
    pub fn expressions(&self) -> impl Iterator<Item = &str> {
        self.selectors.iter().map(|selector| selector.cel.expression.as_str())
    }

    /// Whether a selector mentions our driver, by its name or by the domain of its attributes.
    /// Nothing else ties a class to a driver, short of evaluating it on every device.
    pub fn names_our_driver(&self) -> bool {
        self.expressions().any(|expression| expression.contains(DRIVER))
    }

    /// Whether the class can select our devices: it names our driver, or has no selector.
    pub fn can_select_our_devices(&self) -> bool {
        self.selectors.is_empty() || self.names_our_driver()
    }
}
