# Three pods that each hold a device and do nothing with it. `polydra claim --into` adds the claim.
# See docs/tutorial-admin.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: idle
spec:
  replicas: 3
  selector:
    matchLabels: {app: idle}
  template:
    metadata:
      labels: {app: idle}
    spec:
      containers:
        - name: main
          image: debian:stable-slim
          command: [bash, -c, "trap exit TERM; sleep infinity & wait"]
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
        - {key: amd.com/gpu, operator: Exists}
