# A job that runs on both hosts of one TPU slice. Polydra tells each pod the slice's shape, and the Job gives
# each pod its rank and its peers.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: whole-tpu-host
spec:
  spec:
    devices:
      requests:
        - name: chips
          exactly:
            deviceClassName: tpu.polydra.dev
            allocationMode: All
---
apiVersion: v1
kind: Service
metadata:
  name: workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      subdomain: workers
      nodeSelector:
        polydra.dev/topology: 2x4
        polydra.dev/count.tpu: "4"
      # The first pod can go to any slice, and the others must run on nodes of the same fabric.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: polydra.dev/fabric
              labelSelector:
                matchLabels:
                  batch.kubernetes.io/job-name: train
      tolerations:
        - {key: google.com/tpu, operator: Exists}
      resourceClaims:
        - name: chips
          resourceClaimTemplateName: whole-tpu-host
      containers:
        - name: worker
          image: debian:stable-slim
          command: [bash, -c, "env | grep ^TPU_ | sort; trap exit TERM; sleep infinity & wait"]
          env:
            - name: TPU_WORKER_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: TPU_WORKER_HOSTNAMES
              value: train-0.workers,train-1.workers
          resources:
            claims: [{name: chips}]
          # libtpu locks more memory than a container may by default.
          securityContext:
            capabilities:
              add: [IPC_LOCK, SYS_RESOURCE]
