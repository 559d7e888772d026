# Workloads written for NVIDIA's and AMD's device plugins. They run unchanged in device-plugin mode, and
# `polydra convert` rewrites them to use claims.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nvidia
spec:
  selector:
    matchLabels: {app: nvidia}
  template:
    metadata:
      labels: {app: nvidia}
    spec:
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: report
          image: debian:stable-slim
          resources:
            limits:
              nvidia.com/gpu: 1
          command:
            - bash
            - -c
            - |
              env | grep ^POLYDRA_DEVICE_
              ls /dev/nvidia*
              echo Ready.
              trap exit TERM; sleep infinity & wait
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: amd
spec:
  selector:
    matchLabels: {app: amd}
  template:
    metadata:
      labels: {app: amd}
    spec:
      nodeSelector:
        amd.com/gpu.device-id: 74a1
      tolerations:
        - {key: amd.com/gpu, operator: Exists}
      containers:
        - name: report
          image: debian:stable-slim
          resources:
            limits:
              amd.com/gpu: 1
          command:
            - bash
            - -c
            - |
              env | grep ^POLYDRA_DEVICE_
              ls /dev/kfd /dev/dri/*
              echo Ready.
              trap exit TERM; sleep infinity & wait
