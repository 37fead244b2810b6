{{- $text := include "moorage.config" . }}
{{- $config := fromYaml $text }}
{{- /* kube-scheduler's and Volcano's files have no `preemption` key, and turn it off in ways of their own. */}}
{{- $hasSwitch := not (or $config.kind $config.actions $config.tiers $config.Error) }}
{{- if and $hasSwitch (not .Values.features.eviction) (not .Values.shadow.enabled) (ne (toString $config.preemption) "none") }}
{{- fail "with features.eviction off, the configuration needs `preemption: none`" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
  {{- if not .Values.shadow.enabled }}
  # By these, `moorage status` finds the configuration in force.
  labels: {moorage/configuration: "true"}
  annotations: {moorage/scheduler-name: {{ quote .Values.schedulerName }}}
  {{- end }}
data:
  {{- mergeOverwrite (dict "config.yaml" (printf "%s\n" (trimSuffix "\n" $text))) .Values.plugins.files | toYaml | nindent 2 }}
