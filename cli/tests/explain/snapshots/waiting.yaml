kind: Pod
namespace: ml
name: job
pod: job
cause: Constraint
fits: false
findings:
- cause: Constraint
  message: >-
    request gpu of claim gpus needs 2 devices, but no node has more than 1
    satisfying matchAttribute polydra.dev/pair
funnels:
- claim: gpus
  request: gpu
  count: 2
  steps:
  - name: all devices
    devices: 8
    mostOnOneNode: 4
  - name: in class gpu
    devices: 8
    mostOnOneNode: 4
  - name: passing `'bf16' in a.precisions.split(',')`
    devices: 8
    mostOnOneNode: 4
  - name: passing `a.memoryGiB >= 80`
    devices: 4
    mostOnOneNode: 4
  - name: healthy
    devices: 4
    mostOnOneNode: 4
  - name: free
    devices: 2
    mostOnOneNode: 2
  - name: on a node that the pod may use
    devices: 2
    mostOnOneNode: 2
  - name: satisfying matchAttribute polydra.dev/pair
    devices: 0
    mostOnOneNode: 1
    failed: Constraint
inTheWay:
- node: big
  namespace: other
  pods:
  - train
  claim: train
  devices:
  - d1
nearest:
- claim: gpus
  request: gpu
  change: ask for 1, not 2
  node: big
- claim: gpus
  request: gpu
  change: drop `a.memoryGiB >= 80`
  node: small
- claim: gpus
  request: gpu
  change: drop matchAttribute polydra.dev/pair
  node: big
scheduler: "0/2 nodes are available: 2 cannot allocate all claims."
allocations: []
records: []
notes: []
missing: []
