//! Why a node that has the devices does not run a pod that asks for them as an extended resource,
//! and what cures that. The controller's event and `polydra explain` both give this answer.

/// The reason of the event.
pub const REASON: &str = "ResourceNotServed";
/// On each of the chart's extended-resource DeviceClasses, with the name that it should carry.
pub const RESOURCE_ANNOTATION: &str = "polydra.dev/extended-resource";

/// How many nodes a message names.
const MOST_NAMED: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unserved {
    /// The cluster drops `extendedResourceName` from our DeviceClass.
    GateOff,
    /// Our DeviceClass lacks the name, as seen by someone who cannot tell whether the controller runs.
    Unnamed,
    /// We have no DeviceClass for the resource.
    NoClass,
    /// The scheduler uses this DeviceClass, which is for another driver's devices.
    OtherClass(String),
    /// The devices' attribute `extendedResourceName` is empty.
    Kubelet,
    /// The node is changing mode, or its kubelet still lists the resource of a stopped plugin.
    ChangingMode,
}

impl Unserved {
    /// What keeps every DRA node from serving a resource. `serving` is the DeviceClass that the
    /// scheduler uses for it, and whether that can select our devices. `has_own_class` is whether
    /// any DeviceClass has the resource in its [`RESOURCE_ANNOTATION`].
    pub fn in_cluster(serving: Option<(&str, bool)>, has_own_class: bool) -> Option<Self> {
        match serving {
            Some((_, true)) => None,
            Some((name, false)) => Some(Self::OtherClass(name.to_owned())),
            None if has_own_class => Some(Self::GateOff),
            None => Some(Self::NoClass),
        }
    }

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

    /// It cures the cause on that node. A change of mode ends by itself, so its command shows it.
    pub fn command(&self, node: &str) -> String {
        match self {
            Self::ChangingMode => format!("kubectl describe acceleratornode {node}"),
            _ => format!("polydra migrate --to device-plugin {node}"),
        }
    }

    /// The whole answer, for the nodes that have this cause. The command is for the first of them.
    pub fn message(&self, resource: &str, nodes: &[&str]) -> String {
        let named = Vec::from_iter(nodes.iter().copied().take(MOST_NAMED)).join(", ");
        let subject = match nodes.len() {
            0 | 1 => format!("node {named} has devices for {resource} but does"),
            2..=MOST_NAMED => format!("nodes {named} have devices for {resource} but do"),
            all => format!(
                "nodes {named} and {} more have devices for {resource} but do",
                all - MOST_NAMED
            ),
        };
        let lead_in = match self {
            Self::ChangingMode => "It ends by itself; to follow it, run",
            _ => "To cure it, an admin can run",
        };
        let command = self.command(nodes.first().copied().unwrap_or("NODE"));
        format!("{subject} not serve that resource: {}. {lead_in}: {command}", self.cause())
    }
}
