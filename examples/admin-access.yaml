# A monitoring pod that can open every accelerator of its node, in use or not, without keeping any from other
# pods. It cannot be scheduled on a node that has more than 32 replicas, or that has partitions on demand,
# because those overlap. Its namespace needs the label resource.kubernetes.io/admin-access=true.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: monitor
spec:
  spec:
    devices:
      requests:
        - name: all
          exactly:
            deviceClassName: accelerator.polydra.dev
            allocationMode: All
            adminAccess: true
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: monitor
spec:
  selector:
    matchLabels: {app: monitor}
  template:
    metadata:
      labels: {app: monitor}
    spec:
      resourceClaims:
        - {name: all, resourceClaimTemplateName: monitor}
      containers:
        - name: list
          image: debian:stable-slim
          resources:
            claims: [{name: all}]
          command: [bash, -c, "env | grep ^POLYDRA_DEVICE_; trap exit TERM; sleep infinity & wait"]
      tolerations:
        - operator: Exists
