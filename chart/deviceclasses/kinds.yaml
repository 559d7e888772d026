# One class for each value of the kind attribute.
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].kind == "gpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: igpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].kind == "igpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: tpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].kind == "tpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: asic.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].kind == "asic"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: npu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].kind == "npu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: fpga.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].kind == "fpga"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: cpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].kind == "cpu"
