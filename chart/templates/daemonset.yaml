{{- $kubeletDir := clean .Values.kubeletDir }}
{{- $pluginDir := printf "%s/plugins/polydra.dev" $kubeletDir }}
{{- $registryDir := printf "%s/plugins_registry" $kubeletDir }}
{{- $devicePluginDir := include "polydra.devicePluginDir" . }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: polydra-node
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "polydra.agentSelector" . | nindent 6 }}
  {{- /* The API server drops a zero, which kubectl would then patch on every apply. */}}
  {{- with dig "minReadySeconds" 10 .Values.AsMap | int }}
  minReadySeconds: {{ . }}
  {{- end }}
  {{- $strategy := .Values.updateStrategy | default dict }}
  updateStrategy:
    type: {{ $strategy.type | default "RollingUpdate" }}
    {{- if ne (toString $strategy.type) "OnDelete" }}
    rollingUpdate:
      maxSurge: {{ dig "maxSurge" "10%" ($strategy.rollingUpdate | default dict) }}
      maxUnavailable: {{ dig "maxUnavailable" 0 ($strategy.rollingUpdate | default dict) }}
    {{- end }}
  template:
    metadata:
      labels: {{ merge (include "polydra.agentSelector" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      {{- include "polydra.unlessEmpty" (dict "annotations" .Values.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: polydra-node
      {{- include "polydra.unlessEmpty" (dict
        "priorityClassName" (include "polydra.agentPriority" .)
        "tolerations" (ternary .Values.tolerations (list (dict "operator" "Exists")) (hasKey .Values "tolerations"))
        "nodeSelector" .Values.nodeSelector
        "affinity" .Values.affinity
        "imagePullSecrets" .Values.imagePullSecrets) | nindent 6 }}
      containers:
        - name: node
          {{- include "polydra.image" . | nindent 10 }}
          env: {{- include "polydra.agentEnv" . | nindent 12 }}
          ports:
            - name: http
              containerPort: {{ include "polydra.agentPort" . }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{ .Values.resources | default dict | toJson }}
          securityContext:
            # Discovery opens device nodes, and some of sysfs is unreadable without access to them.
            privileged: true
            {{- if include "polydra.isOpenShift" . }}
            # This is the SELinux type for containers that manage their host.
            seLinuxOptions: {type: spc_t}
            {{- end }}
            readOnlyRootFilesystem: true
          # The default path is under /dev, which this container mounts from the host.
          terminationMessagePath: /termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # A vendor's driver container may mount its files after the agent has started.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            # A container's own /dev lacks the devices that appear after it has started.
            - {name: dev, mountPath: /dev}
            - {name: plugin, mountPath: {{ $pluginDir | toJson }}}
            - {name: registry, mountPath: {{ $registryDir | toJson }}}
            - {name: device-plugins, mountPath: {{ $devicePluginDir | toJson }}}
            - {name: cdi, mountPath: {{ .Values.cdiDir | toJson }}}
            - {name: config, mountPath: /etc/polydra, readOnly: true}
            {{- if include "polydra.hasToken" . }}
            - {name: token, mountPath: /etc/polydra-telemetry, readOnly: true}
            {{- end }}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: plugin
          hostPath: {path: {{ $pluginDir | toJson }}, type: DirectoryOrCreate}
        - name: registry
          hostPath: {path: {{ $registryDir | toJson }}, type: Directory}
        - name: device-plugins
          hostPath: {path: {{ $devicePluginDir | toJson }}, type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: {{ .Values.cdiDir | toJson }}, type: DirectoryOrCreate}
        - name: config
          configMap: {name: polydra-node}
        {{- if include "polydra.hasToken" . }}
        # Without this Secret the agent still serves devices, but nobody can read telemetry.
        - name: token
          secret: {secretName: polydra-telemetry, optional: true}
        {{- end }}
