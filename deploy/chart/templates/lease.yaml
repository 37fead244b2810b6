{{- if not .Values.shadow.enabled }}
# The right to create cannot be limited to one name, so the Lease is made here.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: {{ quote .Values.schedulerName }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "{{ .Release.Name }}-lease", namespace: {{ quote .Release.Namespace }}}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote .Values.schedulerName }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "{{ .Release.Name }}-lease", namespace: {{ quote .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "{{ .Release.Name }}-lease"}
subjects:
  - {{ include "moorage.subject" . }}
{{- end }}
