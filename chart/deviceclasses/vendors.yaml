# One class for each vendor.
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: nvidia.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?vendor.orValue("") == "nvidia"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: amd.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?vendor.orValue("") == "amd"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: intel.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?vendor.orValue("") == "intel"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: google.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?vendor.orValue("") == "google"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: aws.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?vendor.orValue("") == "aws"
