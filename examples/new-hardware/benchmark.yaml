# A Job for `polydra accept`, which adds the claim. Put in your own images and command. The command
# writes lines such as `tokens_per_second=41200` to /dev/termination-log.
apiVersion: batch/v1
kind: Job
metadata:
  name: benchmark
spec:
  template:
    metadata:
      annotations:
        image.polydra.dev/main: cuda=trainer-cuda:local,rocm=trainer-rocm:local
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
        - {key: amd.com/gpu, operator: Exists}
      containers:
        - name: main
          image: BY-ACCELERATOR
          command: [benchmark, --batch=64]
