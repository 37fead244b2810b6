{{/* The release's name is the label, so that two releases in one namespace do not select each other's pods. */}}
{{- define "moorage.labels" -}}
{app.kubernetes.io/name: {{ quote .Release.Name }}}
{{- end }}

{{- define "moorage.metadata" -}}
{name: {{ quote .Release.Name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}

{{- define "moorage.subject" -}}
{kind: ServiceAccount, name: {{ quote .Release.Name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}

{{/* The text of config.yaml. */}}
{{- define "moorage.config" -}}
{{- if not .Values.config -}}
dialect: kubernetes
{{- if not .Values.features.eviction }}
preemption: none
{{- end }}
{{- else if kindIs "string" .Values.config -}}
{{ .Values.config }}
{{- else -}}
{{ toYaml .Values.config }}
{{- end }}
{{- end }}

{{/* Not empty if a second pod, even that of a rolling update, might be unable to mount the recordings. */}}
{{- define "moorage.hasOneMount" -}}
{{ if and .Values.recording.enabled (ne .Values.recording.accessMode "ReadWriteMany") }}true{{ end }}
{{- end }}

{{- define "moorage.replicas" -}}
{{- $isAlone := or .Values.shadow.enabled (include "moorage.hasOneMount" .) }}
{{- if kindIs "invalid" .Values.replicas }}
{{- if $isAlone }}1{{ else }}2{{ end }}
{{- else if le (int .Values.replicas) 1 }}
{{- .Values.replicas }}
{{- else if .Values.shadow.enabled }}
{{- fail "shadow mode takes no Lease, so it runs as one replica; leave replicas out" }}
{{- else if $isAlone }}
{{- fail "several replicas cannot share the recordings' volume; set recording.accessMode to ReadWriteMany, or leave replicas out" }}
{{- else }}
{{- .Values.replicas }}
{{- end }}
{{- end }}
