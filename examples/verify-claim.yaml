# The claim of the Job in verify.yaml. Its pod holds what it verifies, so no other pod can arrive
# on those devices meanwhile.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: verify
spec:
  spec:
    devices:
      requests:
        - name: devices
          firstAvailable:
            - {name: all, deviceClassName: accelerator.polydra.dev, allocationMode: All}
            # For a node on which some are held.
            - {name: one, deviceClassName: accelerator.polydra.dev}
