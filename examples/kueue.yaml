# One queue for the class high-memory-training, with two priorities and a Job that may run for at
# most eight hours. It needs Kubernetes 1.34 and Kueue 0.18 or later, with the output of
#   polydra quota high-memory-training --kueue
# in Kueue's configuration. See docs/queues.md.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: accelerators
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: training
spec:
  namespaceSelector:
    matchLabels: {queue: training}
  # Kueue suspends a Job of lower priority, which frees its devices. The scheduler cannot preempt a pod for
  # its claims.
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
    # Kueue admits no pod that requests a resource which is not listed here. Leave out nvidia.com/gpu and
    # the like: the configuration charges them to the class, and listing them could give them a second quota.
    - coveredResources: [cpu, memory, ephemeral-storage, polydra.dev/high-memory-training]
      flavors:
        - name: accelerators
          resources:
            - {name: cpu, nominalQuota: 384}
            - {name: memory, nominalQuota: 4Ti}
            - {name: ephemeral-storage, nominalQuota: 8Ti}
            - {name: polydra.dev/high-memory-training, nominalQuota: 32}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: production
value: 1000
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: research
value: 100
---
apiVersion: v1
kind: Namespace
metadata:
  name: team
  labels: {queue: training}
---
# Jobs that name no queue go to the one called default.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: team
spec:
  clusterQueue: training
---
# Kueue enforces a Job's maximum duration only if the Job names one. This policy requires each Job to do so.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: training-max-duration
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs]}
  variables:
    - name: seconds
      expression: object.metadata.?labels[?"kueue.x-k8s.io/max-exec-time-seconds"].orValue("")
  validations:
    - expression: variables.seconds.matches("^[1-9][0-9]{0,8}$") && int(variables.seconds) <= 86400
      message: set the label kueue.x-k8s.io/max-exec-time-seconds to at most 86400
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: training-max-duration
spec:
  policyName: training-max-duration
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {queue: training}
---
# `polydra claim --into` adds the claim to this Job.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: team
  labels:
    kueue.x-k8s.io/queue-name: default
    kueue.x-k8s.io/priority-class: research
    kueue.x-k8s.io/max-exec-time-seconds: "28800"
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
        - {key: amd.com/gpu, operator: Exists}
      containers:
        - name: main
          image: debian:stable-slim
          command: [sleep, "60"]
