# A vLLM server on one NVIDIA or AMD GPU, whichever is free. See docs/tutorial-tenant.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: chat
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.polydra.dev
            selectors:
              - cel:
                  expression: |
                    device.attributes["polydra.dev"].?runtime.orValue("") in ["cuda", "rocm"] &&
                    device.attributes["polydra.dev"].?memoryGiB.orValue(0) >= 24 &&
                    has(device.attributes["polydra.dev"].precisions) &&
                    "bf16" in device.attributes["polydra.dev"].precisions.split(",")
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
      annotations:
        image.polydra.dev/server: cuda=vllm/vllm-openai:v0.17.1, rocm=vllm/vllm-openai-rocm:v0.17.1
    spec:
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: chat}
      containers:
        - name: server
          image: BY-ACCELERATOR
          command: [vllm, serve, Qwen/Qwen2.5-7B-Instruct, --max-model-len=8192]
          resources:
            claims: [{name: gpu}]
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 2
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
        - {key: amd.com/gpu, operator: Exists}
  # The first start pulls a large image and downloads the model.
  progressDeadlineSeconds: 1800
---
apiVersion: v1
kind: Service
metadata:
  name: chat
spec:
  selector: {app: chat}
  ports: [{port: 8000}]
