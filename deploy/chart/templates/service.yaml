{{- if .Values.service.enabled }}
# It is headless, because each replica has metrics of its own.
apiVersion: v1
kind: Service
metadata:
  name: "{{ .Release.Name }}-metrics"
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "moorage.labels" . }}
  annotations:
    {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.port) }}
    {{- mergeOverwrite $scrape .Values.service.annotations | toYaml | nindent 4 }}
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics are wanted most.
  publishNotReadyAddresses: true
  selector: {{ include "moorage.labels" . }}
  ports:
    - {name: metrics, port: {{ .Values.port }}, targetPort: metrics}
{{- end }}
