apiVersion: v1
kind: Node
metadata: {name: n1}
status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata: {name: tainted}
spec: {taints: [{key: dedicated, effect: NoSchedule}]}
status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}
---
apiVersion: v1
kind: Pod
metadata: {name: runs, namespace: default}
spec:
  nodeName: n1
  containers: [{name: main, resources: {requests: {cpu: "2"}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: fits, namespace: default}
spec:
  priority: 20
  containers: [{name: main, resources: {requests: {cpu: "1"}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: preempts, namespace: default}
spec:
  priority: 10
  containers: [{name: main, resources: {requests: {cpu: "3"}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: too-large, namespace: default}
spec:
  priority: 0
  containers: [{name: main, resources: {requests: {cpu: "64"}}}]
