# A whole PCI device for a virtual machine. A node's config says which of its devices it offers in this way.
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: passthrough.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?passthrough.orValue(false)
  config:
    - opaque:
        driver: polydra.dev
        parameters:
          apiVersion: polydra.dev/v1beta1
          kind: DeviceConfig
          passthrough: true
