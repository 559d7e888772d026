# Claim templates for devices that work together. Without its constraint, a claim could get any free devices.
# The first asks for four Trainium2 chips that the Neuron runtime accepts as one set.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: four-connected-chips
spec:
  spec:
    devices:
      requests:
        - name: chips
          exactly:
            deviceClassName: aws.polydra.dev
            count: 4
      constraints:
        - matchAttribute: polydra.dev/group4
---
# Two GPUs that reach each other over NVLink, XGMI or Xe Link.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-linked-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.polydra.dev
            count: 2
      constraints:
        - matchAttribute: polydra.dev/island
