# Made from deploy/chart by `make manifest`. See docs/kubernetes/deploying.md.
---
# Source: moorage/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: "moorage", namespace: "kube-system"}
---
# Source: moorage/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "moorage"
  namespace: "kube-system"
  # By these, `moorage status` finds the configuration in force.
  labels: {moorage/configuration: "true"}
  annotations: {moorage/scheduler-name: "moorage"}
data:
  config.yaml: |
    dialect: kubernetes

---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "moorage"}
rules:
  # The objects that the scheduler reads.
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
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
  - apiGroups: [scheduling.run.ai, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch]
  - apiGroups: [kai.scheduler, kueue.x-k8s.io]
    resources: [topologies]
    verbs: [list, watch]
  # Binding, and saying why a pod waits.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [events, pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # A waiting pod's event with its place in line is rewritten in place.
  - apiGroups: [""]
    resources: [events]
    verbs: [patch]
  # Evicting.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # The status that the controllers of PodGroups and Queues wait for. Volcano's PodGroup has no subresource for it.
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups, podgroups/status]
    verbs: [patch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [create]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues/status]
    verbs: [patch]
  # Volumes that wait for their first consumer.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get, patch]
  # ResourceClaims, which are made for extended resources. Newer API servers ask for resourceclaims/binding as well.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, create, patch, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding, resourceclaims/status]
    verbs: [patch, update]
---
# Source: moorage/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "moorage"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "moorage"}
subjects:
  - {kind: ServiceAccount, name: "moorage", namespace: "kube-system"}

---
# Source: moorage/templates/lease.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "moorage-lease", namespace: "kube-system"}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["moorage"]
    verbs: [get, update]
---
# Source: moorage/templates/lease.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "moorage-lease", namespace: "kube-system"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "moorage-lease"}
subjects:
  - {kind: ServiceAccount, name: "moorage", namespace: "kube-system"}

---
# Source: moorage/templates/service.yaml
# It is headless, because each replica has metrics of its own.
apiVersion: v1
kind: Service
metadata:
  name: "moorage-metrics"
  namespace: "kube-system"
  labels: {app.kubernetes.io/name: "moorage"}
  annotations:
    prometheus.io/port: "8080"
    prometheus.io/scrape: "true"
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics are wanted most.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: "moorage"}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}

---
# Source: moorage/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: "moorage", namespace: "kube-system"}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: "moorage"}
  template:
    metadata:
      labels: {app.kubernetes.io/name: "moorage"}
    spec:
      serviceAccountName: "moorage"
      priorityClassName: "system-cluster-critical"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: "moorage"}
      containers:
        - name: moorage
          image: "localhost/moorage:latest"
          imagePullPolicy: IfNotPresent
          workingDir: /etc/moorage
          args:
            - kube
            - --config=/etc/moorage/config.yaml
            - --listen=*:8080
            - --scheduler-name=moorage
            - --lease-namespace=kube-system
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
            requests:
              cpu: 200m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/moorage, readOnly: true}
      volumes:
        - name: config
          configMap: {name: "moorage"}

---
# Source: moorage/templates/lease.yaml
# The right to create cannot be limited to one name, so the Lease is made here.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: "moorage", namespace: "kube-system"}
