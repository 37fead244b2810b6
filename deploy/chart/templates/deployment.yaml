apiVersion: apps/v1
kind: Deployment
metadata: {{ include "moorage.metadata" . }}
spec:
  replicas: {{ include "moorage.replicas" . }}
  {{- if include "moorage.hasOneMount" . }}
  # The old pod goes before the new one comes. Unlike Recreate, this can be turned on by an upgrade of any kind.
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels: {{ include "moorage.labels" . }}
  template:
    metadata:
      labels: {{ include "moorage.labels" . }}
      {{- /* A new configuration is reloaded, but a plugin's new code needs a restart. */}}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- with .Values.plugins.files }}
      {{- $_ := set $annotations "moorage/plugins-checksum" (toJson . | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ quote .Release.Name }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- range $name := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $name }}
      {{ $name }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        {{- if .Values.recording.enabled }}
        fsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "moorage.labels" . }}
      containers:
        - name: moorage
          {{- /* A values file gives a tag of digits as a float, which would print with an exponent. */}}
          {{- $tag := .Values.image.tag }}
          image: "{{ .Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          workingDir: /etc/moorage
          args:
            - kube
            - --config=/etc/moorage/config.yaml
            - --listen=*:{{ .Values.port }}
            {{- if .Values.shadow.enabled }}
            - --shadow
            - {{ printf "--scheduler-name=%s" .Values.shadow.schedulerName | toJson }}
            {{- else }}
            - --scheduler-name={{ .Values.schedulerName }}
            - --lease-namespace={{ .Release.Namespace }}
            {{- if not .Values.features.groupStatus }}
            - --no-group-status
            {{- end }}
            {{- end }}
            {{- if .Values.recording.enabled }}
            - --record=/var/lib/moorage/{{ include "moorage.hasOneMount" . | empty | ternary "$(POD_NAME)" "recording" }}/
            - --keep-days={{ .Values.recording.keepDays }}
            {{- end }}
            {{- if .Values.publicPage }}
            - --public-page
            {{- end }}
            {{- range .Values.plugins.load }}
            - {{ printf "--plugin=%s" . | toJson }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          {{- if .Values.recording.enabled }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 15
            failureThreshold: 8
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/moorage, readOnly: true}
            {{- if .Values.recording.enabled }}
            - {name: recordings, mountPath: /var/lib/moorage}
            {{- end }}
      volumes:
        - name: config
          {{- if .Values.plugins.configMap }}
          projected:
            sources:
              - configMap: {name: {{ quote .Values.plugins.configMap }}}
              - configMap: {name: {{ quote .Release.Name }}}
          {{- else }}
          configMap: {name: {{ quote .Release.Name }}}
          {{- end }}
        {{- if .Values.recording.enabled }}
        - name: recordings
          persistentVolumeClaim: {claimName: {{ .Values.recording.existingClaim | default (printf "%s-recordings" .Release.Name) | quote }}}
        {{- end }}
