# A stand-in for your benchmark, which reports a made-up figure. `polydra accept` adds the claim.
# See docs/tutorial-admin.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: benchmark
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: debian:stable-slim
          command: [bash, -c, "echo tokens_per_second=1000 >/dev/termination-log"]
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
        - {key: amd.com/gpu, operator: Exists}
