# A Job of two pods that each ask for two devices of a class, in one line. Both pods get the same model, of whichever
# vendor has room. The cluster needs MutatingAdmissionPolicy, and the class from `polydra new-class`: see docs/install.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: one-line
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: report
          image: debian:stable-slim
          command: [bash, -c, "env | grep ^POLYDRA_DEVICE_ | sort"]
          resources: {limits: {class.polydra.dev/high-memory-training: 2}}
