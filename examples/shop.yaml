# A running cluster, cut down from: kubectl get nodes,pods,pdb,ds -A -o yaml
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: a-1, labels: {pool: a}}, status: &size {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}}
  - {apiVersion: v1, kind: Node, metadata: {name: a-2, labels: {pool: a}}, status: *size}
  - {apiVersion: v1, kind: Node, metadata: {name: b-1, labels: {pool: b}}, status: *size}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: logs, namespace: kube-system}
    spec:
      template:
        spec: {containers: &logs [{name: main, image: "logs:3", resources: {requests: {cpu: "1"}}}], priorityClassName: system-node-critical}
  - apiVersion: v1
    kind: Pod
    metadata: {name: logs-4kq, namespace: kube-system, ownerReferences: &daemon [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]}
    spec: {nodeName: a-1, containers: *logs, priority: 2000001000}
  - {apiVersion: v1, kind: Pod, metadata: {name: logs-8zt, namespace: kube-system, ownerReferences: *daemon}, spec: {nodeName: a-2, containers: *logs, priority: 2000001000}}
  - {apiVersion: v1, kind: Pod, metadata: {name: logs-x2d, namespace: kube-system, ownerReferences: *daemon}, spec: {nodeName: b-1, containers: *logs, priority: 2000001000}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: db-0, namespace: shop, labels: {app: db}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]}
    spec: {nodeName: a-1, priority: 1000, containers: [{name: main, image: "db:16", resources: {requests: {cpu: "4"}}}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: cart-7fw, namespace: shop, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: cart-5d9, controller: true}]}
    spec: {nodeName: a-2, priority: 1000, containers: [{name: main, image: "cart:2", resources: {requests: {cpu: "2"}}}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: reindex-p6s, namespace: batch, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: reindex, controller: true}]}
    spec: {nodeName: b-1, containers: [{name: main, image: "reindex:1", resources: {requests: {cpu: "5"}}}]}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: db, namespace: shop}
    spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}
    status: {disruptionsAllowed: 0}
