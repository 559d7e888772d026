//! Which attempts to start a container the runtime or the kubelet has given up.
//!
//! If the kubelet dies while containerd starts a container, containerd can leave that container's
//! first process waiting for ever. To the kernel, such a container looks like one that runs.

use polydra_proto::cri::{Container, ContainerState, PodSandbox, PodSandboxState};

/// What the runtime listed at one moment.
pub struct Attempts {
    pub(super) containers: Vec<Container>,
    pub(super) sandboxes: Vec<PodSandbox>,
}

impl Attempts {
    /// Whether the container with this ID, of the pod with this UID, will never run from now on.
    pub fn is_given_up(&self, id: &str, pod: &str) -> bool {
        let Some(container) = self.containers.iter().find(|listed| listed.id == id) else {
            // CRI-O lists a container only after its hooks have run, so its pod must be gone too.
            return !self.sandboxes.iter().any(|sandbox| {
                sandbox.state() == PodSandboxState::SandboxReady
                    && sandbox.metadata.as_ref().is_some_and(|metadata| metadata.uid == pod)
            });
        };
        match container.state() {
            ContainerState::ContainerExited => true,
            ContainerState::ContainerCreated => {
                self.containers.iter().any(|other| follows(other, container))
            }
            ContainerState::ContainerRunning | ContainerState::ContainerUnknown => false,
        }
    }
}

fn follows(later: &Container, earlier: &Container) -> bool {
    let both = later.metadata.as_ref().zip(earlier.metadata.as_ref());
    later.pod_sandbox_id == earlier.pod_sandbox_id
        && both.is_some_and(|(later, earlier)| {
            later.name == earlier.name && later.attempt > earlier.attempt
        })
}

#[cfg(test)]
mod tests {
    use ContainerState::{ContainerCreated, ContainerExited, ContainerRunning};
    use polydra_proto::cri::{ContainerMetadata, PodSandboxMetadata};

    use super::*;

    #[test]
    fn only_a_container_that_cannot_come_to_run_is_given_up() {
        let listed = [
            ("pod", "failed", 0, ContainerExited, true),
            ("pod", "main", 0, ContainerCreated, true),
            ("pod", "main", 1, ContainerCreated, false),
            ("other", "main", 0, ContainerCreated, false),
            ("pod", "side", 0, ContainerRunning, false),
            ("pod", "side", 1, ContainerCreated, false),
        ];
        let containers = listed.map(|(pod, name, attempt, state, _)| Container {
            id: format!("{pod}-{name}-{attempt}"),
            pod_sandbox_id: pod.into(),
            metadata: Some(ContainerMetadata { name: name.into(), attempt }),
            state: state.into(),
        });
        let metadata = PodSandboxMetadata { uid: "pod".into(), ..PodSandboxMetadata::default() };
        let sandboxes = vec![PodSandbox { metadata: Some(metadata), ..PodSandbox::default() }];
        let attempts = Attempts { containers: containers.to_vec(), sandboxes };
        for (Container { id, .. }, (pod, .., expected)) in containers.iter().zip(listed) {
            assert_eq!(attempts.is_given_up(id, pod), expected, "{id}");
        }
        assert_eq!(["pod", "gone"].map(|pod| attempts.is_given_up("unlisted", pod)), [false, true]);
    }
}
