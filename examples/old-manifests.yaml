# Workloads written for vendors' device plugins. To see the same workloads with claims, run:
#   polydra convert examples/old-manifests.yaml

apiVersion: apps/v1
kind: Deployment
metadata:
  name: old-server
spec:
  selector:
    matchLabels: {app: old-server}
  template:
    metadata:
      labels: {app: old-server}
    spec:
      nodeSelector:
        nvidia.com/gpu.family: hopper
      initContainers:
        - name: check
          image: debian:stable-slim
          command: [bash, -c, "env | grep ^POLYDRA_DEVICE_"]
          resources:
            limits:
              nvidia.com/gpu: 1
      containers:
        - name: serve
          image: debian:stable-slim
          command: [bash, -c, "env | grep ^POLYDRA_DEVICE_; trap exit TERM; sleep infinity & wait"]
          resources:
            limits:
              memory: 256Mi
              nvidia.com/gpu: 2 # one for each model
---
apiVersion: batch/v1
kind: Job
metadata:
  name: old-job
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: debian:stable-slim
          resources:
            requests: {amd.com/gpu: "1"}
            limits: {amd.com/gpu: "1"}
          command:
            - bash
            - -c
            - |
              env | grep ^POLYDRA_DEVICE_
