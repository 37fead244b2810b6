# moorage as a second scheduler: it binds the pods that have `schedulerName: moorage`. See docs/kubernetes/operating.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: moorage, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: moorage}
rules:
  # The objects that the scheduler reads.
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, priorityclasses, workloads]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, queues]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  # Binding, evicting, and saying why a pod waits.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [events, pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Volumes that wait for their first consumer.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get, patch]
  # ResourceClaims. Newer API servers ask for resourceclaims/binding as well.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding, resourceclaims/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: moorage}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: kube-system}
---
# The right to create cannot be limited to one name, so the Lease is made here.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: moorage, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: moorage-lease, namespace: kube-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [moorage]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: moorage-lease, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-lease}
subjects:
  - {kind: ServiceAccount, name: moorage, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: moorage, namespace: kube-system}
data:
  # Plugin files may be further entries of this ConfigMap. List them under `plugins`.
  config.yaml: |
    dialect: kubernetes
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: moorage, namespace: kube-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
  template:
    metadata:
      labels: {app.kubernetes.io/name: moorage}
    spec:
      serviceAccountName: moorage
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: moorage}
      containers:
        - name: moorage
          image: localhost/moorage:latest  # Replace it with the image that you built from the Containerfile.
          imagePullPolicy: IfNotPresent
          args: [kube, --config=/etc/moorage/config.yaml, "--listen=0.0.0.0:8080"]
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 15
            failureThreshold: 8
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 200m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/moorage, readOnly: true}
      volumes:
        - name: config
          configMap: {name: moorage}
