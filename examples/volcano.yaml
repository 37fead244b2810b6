# A Volcano cluster in one file, which is both the configuration and the objects:
#   moorage validate examples/volcano.yaml
#   moorage simulate -f examples/volcano.yaml --config examples/volcano.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: volcano-scheduler-configmap, namespace: volcano-system}
data:
  volcano-scheduler.conf: |
    actions: "enqueue, allocate, backfill, reclaim"
    tiers:
    - plugins:
      - name: priority
      - name: gang
        enablePreemptable: false
      - name: conformance
    - plugins:
      - name: overcommit
      - name: drf
        enablePreemptable: false
      - name: predicates
      - name: proportion
      - name: nodeorder
      - name: binpack
      - name: deviceshare
        arguments:
          deviceshare.VGPUEnable: true
          deviceshare.SchedulePolicy: binpack
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: research}
spec:
  weight: 3
  capability: {cpu: "24"}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: train, namespace: ml}
spec: {minMember: 2, queue: research}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations:
    volcano.sh/node-vgpu-register: "GPU-a1,10,24576,NVIDIA-A10,true,hami-core:GPU-b2,10,24576,NVIDIA-A10,true,hami-core:"
status:
  allocatable:
    cpu: "32"
    memory: 128Gi
    pods: "110"
    volcano.sh/vgpu-number: "20"
    volcano.sh/vgpu-memory: "49152"
    volcano.sh/vgpu-cores: "200"
---
apiVersion: v1
kind: PodList
items:
- metadata: {name: train-0, namespace: ml, annotations: {scheduling.k8s.io/group-name: train}}
  spec: &worker
    schedulerName: volcano
    containers:
    - name: main
      resources:
        limits: {cpu: "8", volcano.sh/vgpu-number: "1", volcano.sh/vgpu-memory: "16000"}
- metadata: {name: train-1, namespace: ml, annotations: {scheduling.k8s.io/group-name: train}}
  spec: *worker
- metadata: {name: train-2, namespace: ml, annotations: {scheduling.k8s.io/group-name: train}}
  spec: *worker
