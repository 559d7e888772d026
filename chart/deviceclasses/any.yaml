# Any accelerator, and any partition or share of one. A claim narrows it by capability.
# A device that is bound to VFIO has only the class passthrough.polydra.dev.
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: accelerator.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?partition.orValue("") != "vfio"
