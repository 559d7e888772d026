# One class for each vendor.
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: nvidia.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].vendor == "nvidia"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: amd.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].vendor == "amd"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: intel.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].vendor == "intel"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: google.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].vendor == "google"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: aws.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].vendor == "aws"
