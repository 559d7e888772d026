# A PyTorch Job with one process for each GPU. See docs/tutorial-tenant.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: train
data:
  train.py: |
    import os

    import torch
    import torch.distributed as dist

    # PyTorch's ROCm build uses the names "cuda" and "nccl" too.
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024).to(device))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(1000):
        batch = torch.randn(256, 1024, device=device)
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    if dist.get_rank() == 0:
        print(f"Trained on {dist.get_world_size()} devices")
    dist.destroy_process_group()
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations:
        image.polydra.dev/trainer: >-
          cuda=pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime,
          rocm=rocm/pytorch:rocm7.1.1_ubuntu24.04_py3.12_pytorch_release_2.9.1
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: BY-ACCELERATOR
          command: [torchrun, --standalone, --nproc-per-node=gpu, /scripts/train.py]
          resources: {limits: {class.polydra.dev/high-memory-training: 4}}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: scripts, configMap: {name: train}}
        - {name: shm, emptyDir: {medium: Memory}}
