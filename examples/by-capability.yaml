# Two pods on different nodes if possible, each with one whole accelerator of any vendor that has 80 GiB and bf16.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: by-capability
spec:
  spec:
    devices:
      requests:
        - name: accelerator
          exactly:
            deviceClassName: accelerator.polydra.dev
            selectors:
              - cel:
                  expression: |
                    device.attributes["polydra.dev"].?memoryGiB.orValue(0) >= 80 &&
                    device.attributes["polydra.dev"].?partition.orValue("") == "" &&
                    !device.attributes["polydra.dev"].?shared.orValue(false) &&
                    has(device.attributes["polydra.dev"].precisions) &&
                    "bf16" in device.attributes["polydra.dev"].precisions.split(",")
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: by-capability
spec:
  replicas: 2
  selector:
    matchLabels: {app: by-capability}
  template:
    metadata:
      labels: {app: by-capability}
    spec:
      resourceClaims:
        - name: accelerator
          resourceClaimTemplateName: by-capability
      containers:
        - name: report
          image: debian:stable-slim
          resources:
            claims: [{name: accelerator}]
          command:
            - bash
            - -c
            - |
              env | grep ^POLYDRA_DEVICE_
              ls /dev/nvidia* /dev/kfd /dev/dri/* 2>/dev/null
              if type -P nvidia-smi >/dev/null; then nvidia-smi -L; fi
              echo Ready.
              trap exit TERM; sleep infinity & wait
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
        - {key: amd.com/gpu, operator: Exists}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: by-capability}
