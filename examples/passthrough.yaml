# One whole GPU for a virtual machine. docs/virtual-machines.md shows what an admin must allow first, and how KubeVirt
# and Kata Containers use this template.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: vm-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: passthrough.polydra.dev
            selectors:
              - cel:
                  expression: device.attributes["polydra.dev"].?model.orValue("") == "h100"
