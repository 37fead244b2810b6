{{- if .Values.admission.enabled }}
{{- if .Values.shadow.enabled }}
{{- fail "in shadow mode nothing is bound, so the pods that admission gave to this scheduler would never start" }}
{{- end }}
{{- $apiVersion := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $apiVersion = printf "admissionregistration.k8s.io/%s" . }}
{{- end }}
{{- end }}
{{- if and (not $apiVersion) (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- $apiVersion = "admissionregistration.k8s.io/v1" }}
{{- end }}
{{- if not $apiVersion }}
{{- fail "admission needs MutatingAdmissionPolicy: Kubernetes 1.36, or an earlier API server with that feature gate and its API turned on" }}
{{- end }}
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata: {name: {{ quote .Release.Name }}}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: is-for-the-default-scheduler
      expression: object.spec.?schedulerName.orValue("default-scheduler") == "default-scheduler"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: '[JSONPatch{op: "add", path: "/spec/schedulerName", value: {{ quote .Values.schedulerName }}}]'
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata: {name: {{ quote .Release.Name }}}
spec:
  policyName: {{ quote .Release.Name }}
  matchResources:
    namespaceSelector:
      matchLabels: {{ .Values.admission.namespaceLabels | default (dict "moorage/scheduler" .Values.schedulerName) | toJson }}
      # This scheduler cannot start its own pods, or those that it needs in order to run.
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}
{{- end }}
