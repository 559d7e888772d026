# A request file for `polydra claim -f`. Only acceleratorClass is required.
acceleratorClass: high-memory-training
count: 8
capabilities:
  minMemoryGiB: 80
  precision: [bf16]
  highSpeedCollective: true
  hostPerDevice: {cpu: 12, memory: 128Gi}
# This job resumes from a checkpoint that only CUDA can read.
limits:
  runtime: cuda
