# A shared GPU cluster, as `kubectl get nodes,pods,podgroups -A -o yaml` shows it, cut down to what matters.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1, labels: {rack: r1}}
    status: &machine {allocatable: {cpu: 112, memory: 2000Gi, pods: 110, nvidia.com/gpu: 8}}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-2, labels: {rack: r1}}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-3, labels: {rack: r2}}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-4, labels: {rack: r2}}, status: *machine}

  - apiVersion: v1
    kind: Pod
    metadata: {name: finetune, namespace: nlp, annotations: {moorage/duration: 3h}}
    spec:
      schedulerName: moorage
      nodeName: gpu-1
      containers: &eight [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]
    status: &running {phase: Running, startTime: "2026-03-02T08:00:00Z"}
  - apiVersion: v1
    kind: Pod
    metadata: {name: serve, namespace: nlp}
    spec: {schedulerName: moorage, nodeName: gpu-2, containers: *eight}
    status: *running
  - apiVersion: v1
    kind: Pod
    metadata: {name: label, namespace: vision, annotations: {moorage/duration: 2h}}
    spec: {schedulerName: moorage, nodeName: gpu-3, containers: *eight}
    status: *running

  - {apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train, namespace: vision}, spec: {minMember: 2}}
  - apiVersion: v1
    kind: Pod
    metadata:
      <<: &member
        namespace: vision
        creationTimestamp: "2026-03-02T08:40:00Z"
        labels: {scheduling.x-k8s.io/pod-group: train}
        annotations: {moorage/duration: 6h}
      name: train-0
    spec: {schedulerName: moorage, containers: *eight}
  - apiVersion: v1
    kind: Pod
    metadata: {<<: *member, name: train-1}
    spec: {schedulerName: moorage, containers: *eight}
  - apiVersion: v1
    kind: Pod
    metadata: {name: sweep, namespace: nlp, creationTimestamp: "2026-03-02T08:59:00Z"}
    spec: {schedulerName: moorage, containers: *eight}
