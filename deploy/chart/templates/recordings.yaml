{{- if and .Values.recording.enabled (not .Values.recording.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: "{{ .Release.Name }}-recordings"
  namespace: {{ quote .Release.Namespace }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ .Values.recording.accessMode }}]
  {{- if kindIs "string" .Values.recording.storageClassName }}
  storageClassName: {{ quote .Values.recording.storageClassName }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.recording.size }}}
{{- end }}
