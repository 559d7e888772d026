# The claim for the Job in verify.yaml. The Job's pod holds the devices that it verifies, so no other pod can
# get them meanwhile.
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
            # If some of the node's devices are in use, the claim falls back to one free device.
            - {name: one, deviceClassName: accelerator.polydra.dev}
