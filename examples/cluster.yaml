# Three nodes, one running pod and three pending ones, cut down from: kubectl get nodes,pods -A -o yaml
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: cpu-1, labels: {disk: ssd}}
    status:
      allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata: {name: cpu-2}
    status:
      allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1, labels: {nvidia.com/gpu.product: A100}}
    spec:
      taints: [{key: gpu, effect: NoSchedule}]
    status:
      allocatable: {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "4"}
  - apiVersion: v1
    kind: Pod
    metadata: {name: reindex, namespace: batch}
    spec:
      nodeName: cpu-1
      containers: [{name: main, image: "reindex:1", resources: {requests: {cpu: "5", memory: 8Gi}}}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: main, image: "web:7", resources: {requests: {cpu: 500m, memory: 1Gi}}}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: db, namespace: shop}
    spec:
      priority: 1000
      containers: [{name: main, image: "db:16", resources: {requests: {cpu: "6", memory: 16Gi}}}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: train, namespace: batch}
    spec:
      tolerations: [{key: gpu, operator: Exists}]
      containers: [{name: main, image: "train:2", resources: {limits: {cpu: "8", nvidia.com/gpu: "8"}}}]
