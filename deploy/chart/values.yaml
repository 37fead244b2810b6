# docs/kubernetes/deploying.md describes each value.

# Replace it with the image that you built from deploy/Containerfile.
image:
  repository: localhost/moorage
  tag: latest
  pullPolicy: IfNotPresent
imagePullSecrets: []

schedulerName: moorage
# A configuration in any dialect, as text or as a mapping. Without one it is `dialect: kubernetes`.
config:
# Without a number: 2, or 1 in shadow mode or with a volume for recordings that only one node can mount.
replicas:
extraArgs: []

plugins:
  # Python files by name. They stand beside config.yaml, which may list them.
  files: {}
  # A ConfigMap of your own, whose entries are further files.
  configMap: ""
  # Each is given as --plugin.
  load: []

# The service account gets the right to write only what these need.
features:
  eviction: true
  groupStatus: true
  volumes: true
  resourceClaims: true

# Watch a cluster that another scheduler runs, with no right to write.
shadow:
  enabled: false
  schedulerName: "*"

recording:
  enabled: false
  existingClaim: ""
  keepDays: 14
  size: 20Gi
  storageClassName:
  accessMode: ReadWriteOnce

# Give the new pods of these namespaces to this scheduler.
admission:
  enabled: false
  namespaceLabels: {}

service:
  enabled: true
  annotations: {}

port: 8080
# Show the live page, with every tenant's names, to whatever can reach the port.
publicPage: false
priorityClassName: system-cluster-critical
resources:
  requests: {cpu: 200m, memory: 256Mi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
