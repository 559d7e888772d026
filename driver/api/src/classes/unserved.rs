//! Why a node that has the devices does not run a pod that asks for them as an extended resource,
//! and what cures that. The controller's event and `polydra explain` both give this answer.

/// The reason of the event that the controller sends to such a pod.
pub const REASON: &str = "ResourceNotServed";
/// The annotation of each of the chart's extended-resource DeviceClasses. Its value is the
/// `extendedResourceName` that the class should have.
pub const RESOURCE_ANNOTATION: &str = "polydra.dev/extended-resource";

/// A message names at most this many nodes.
const MAX_NAMED: usize = 3;

/// Why a node in DRA mode does not serve an extended resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unserved {
    /// The cluster drops `extendedResourceName` from our DeviceClass.
    GateOff,
    /// Our DeviceClass lacks the name, and the reader cannot tell whether that is because the gate
    /// is off or because the controller is not running.
    Unnamed,
    /// We have no DeviceClass for the resource.
    NoClass,
    /// The scheduler uses this DeviceClass, which is for another driver's devices.
    OtherClass(String),
    /// The kubelet is not known to prepare such claims, so the devices' `extendedResourceName`
    /// attribute is empty.
    Kubelet,
    /// The node is changing mode, or its kubelet still lists the resource of a stopped plugin.
    ChangingMode,
}

impl Unserved {
    /// What keeps every DRA node from serving a resource, or `None` if nothing does. `serving` is
    /// the name of the DeviceClass that the scheduler uses for the resource, and whether that class
    /// can select our devices. `has_polydra_class` is whether any DeviceClass has the resource in
    /// its [`RESOURCE_ANNOTATION`].
    pub fn in_cluster(serving: Option<(&str, bool)>, has_polydra_class: bool) -> Option<Self> {
        match serving {
            Some((_, true)) => None,
            Some((name, false)) => Some(Self::OtherClass(name.to_owned())),
            None if has_polydra_class => Some(Self::GateOff),
            None => Some(Self::NoClass),
        }
    }

    /// The cause, as a clause that follows a colon.
    pub fn cause(&self) -> String {
        match self {
            Self::GateOff => "in DRA mode that needs the feature gate DRAExtendedResource, which \
                              is off in this cluster"
                .into(),
            Self::Unnamed => "in DRA mode that needs the name on Polydra's DeviceClass, which \
                              lacks it because the feature gate DRAExtendedResource is off or \
                              Polydra's controller is not running (polydra doctor tells which)"
                .into(),
            Self::NoClass => "in DRA mode that needs a DeviceClass with this \
                              extendedResourceName, and there is none"
                .into(),
            Self::OtherClass(name) => {
                format!("in DRA mode the name belongs to another driver's DeviceClass, {name}")
            }
            Self::Kubelet => "in DRA mode that needs the feature gate DRAExtendedResource in the \
                              kubelet, and the agent has not found it on, or else the node is \
                              waiting to move to device-plugin mode"
                .into(),
            Self::ChangingMode => "a change of mode is under way, which can take five minutes \
                                   after the last device has moved"
                .into(),
        }
    }

    /// The command that cures the cause on `node`. A change of mode ends by itself, so its command
    /// only shows the progress.
    pub fn command(&self, node: &str) -> String {
        match self {
            Self::ChangingMode => format!("kubectl describe acceleratornode {node}"),
            _ => format!("polydra migrate --to device-plugin {node}"),
        }
    }

    /// The cause and its cure, for the `nodes` that have it. The command is for the first of them.
    pub fn message(&self, resource: &str, nodes: &[&str]) -> String {
        let named = Vec::from_iter(nodes.iter().copied().take(MAX_NAMED)).join(", ");
        let subject = match nodes.len() {
            0 | 1 => format!("node {named} has devices for {resource} but does"),
            2..=MAX_NAMED => format!("nodes {named} have devices for {resource} but do"),
            all => format!(
                "nodes {named} and {} more have devices for {resource} but do",
                all - MAX_NAMED
            ),
        };
        let advice = match self {
            Self::ChangingMode => "It ends by itself; to follow it, run",
            _ => "To cure it, an admin can run",
        };
        let command = self.command(nodes.first().copied().unwrap_or("NODE"));
        format!("{subject} not serve that resource: {}. {advice}: {command}", self.cause())
    }
}
