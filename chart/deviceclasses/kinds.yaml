# One class for each value of the kind attribute.
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?kind.orValue("") == "gpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: igpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?kind.orValue("") == "igpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: tpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?kind.orValue("") == "tpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: asic.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?kind.orValue("") == "asic"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: npu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?kind.orValue("") == "npu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: fpga.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?kind.orValue("") == "fpga"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: cpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?kind.orValue("") == "cpu"
