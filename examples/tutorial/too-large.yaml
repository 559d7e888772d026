# A pod that waits, because it asks for a GPU with 512 GiB. See docs/tutorial-tenant.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: too-large
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.polydra.dev
          selectors:
            - cel:
                expression: device.attributes["polydra.dev"].?memoryGiB.orValue(0) >= 512
---
apiVersion: v1
kind: Pod
metadata:
  name: too-large
spec:
  resourceClaims:
    - {name: gpu, resourceClaimName: too-large}
  containers:
    - name: main
      image: debian:stable-slim
      resources:
        claims: [{name: gpu}]
  restartPolicy: Never
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
    - {key: amd.com/gpu, operator: Exists}
