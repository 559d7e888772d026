# One class for the whole, unshared devices of each kind. The processor is always shared, so its class allows that.
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "polydra.dev" &&
          device.attributes["polydra.dev"].?kind.orValue("") == "gpu" &&
          device.attributes["polydra.dev"].?partition.orValue("") == "" &&
          !device.attributes["polydra.dev"].?shared.orValue(false)
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: igpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "polydra.dev" &&
          device.attributes["polydra.dev"].?kind.orValue("") == "igpu" &&
          device.attributes["polydra.dev"].?partition.orValue("") == "" &&
          !device.attributes["polydra.dev"].?shared.orValue(false)
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: tpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "polydra.dev" &&
          device.attributes["polydra.dev"].?kind.orValue("") == "tpu" &&
          device.attributes["polydra.dev"].?partition.orValue("") == "" &&
          !device.attributes["polydra.dev"].?shared.orValue(false)
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: asic.polydra.dev
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "polydra.dev" &&
          device.attributes["polydra.dev"].?kind.orValue("") == "asic" &&
          device.attributes["polydra.dev"].?partition.orValue("") == "" &&
          !device.attributes["polydra.dev"].?shared.orValue(false)
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: npu.polydra.dev
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "polydra.dev" &&
          device.attributes["polydra.dev"].?kind.orValue("") == "npu" &&
          device.attributes["polydra.dev"].?partition.orValue("") == "" &&
          !device.attributes["polydra.dev"].?shared.orValue(false)
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: fpga.polydra.dev
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "polydra.dev" &&
          device.attributes["polydra.dev"].?kind.orValue("") == "fpga" &&
          device.attributes["polydra.dev"].?partition.orValue("") == "" &&
          !device.attributes["polydra.dev"].?shared.orValue(false)
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: cpu.polydra.dev
spec:
  selectors:
    - cel:
        expression: device.driver == "polydra.dev" && device.attributes["polydra.dev"].?kind.orValue("") == "cpu"
