# A workload for `polydra claim --into`, which adds the claim. Put in your own images and command.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 5
  completions: 5
  template:
    metadata:
      annotations:
        image.polydra.dev/main: cuda=trainer-cuda:local,rocm=trainer-rocm:local
        # These pods are separate experiments. Without this, all five would get one kind of hardware.
        polydra.dev/job: ""
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
        - {key: amd.com/gpu, operator: Exists}
      containers:
        - name: main
          image: BY-ACCELERATOR
          command: [train]
