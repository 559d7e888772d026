# The class that docs/tutorial-admin.md defines. List the models that your cluster has.
apiVersion: polydra.dev/v1beta1
kind: AcceleratorClass
metadata:
  name: large-gpu
spec:
  capabilities: {minMemoryGiB: 80, precision: [bf16]}
  implementations:
    - {name: h100, model: h100, stage: validated}
    - {name: mi300x, model: mi300x, stage: validated}
