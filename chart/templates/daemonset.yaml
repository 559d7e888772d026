{{- $kubeletDir := clean .Values.kubeletDir }}
{{- $pluginDir := printf "%s/plugins/polydra.dev" $kubeletDir }}
{{- $registryDir := printf "%s/plugins_registry" $kubeletDir }}
{{- $devicePluginDir := .Values.devicePluginDir | default "/var/lib/kubelet/device-plugins" | clean }}
{{- /* Otherwise each thread keeps memory of its own, and a burst of claims is never given back. */}}
{{- $defaults := dict "GLIBC_TUNABLES" "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0:glibc.malloc.trim_threshold=131072:glibc.malloc.top_pad=0" }}
{{- $own := dict
  "POLYDRA_CONFIG" "/etc/polydra/config.yaml"
  "POLYDRA_KUBELET_DIR" $kubeletDir
  "POLYDRA_DEVICE_PLUGIN_DIR" $devicePluginDir
  "POLYDRA_CDI_DIR" .Values.cdiDir
  "POLYDRA_HOST_ROOT" (printf "/host/%s" .Values.hostRoot | clean)
  "POLYDRA_CDI_HOST_ROOT" .Values.hostRoot
  "POLYDRA_HTTP_ADDRESS" (printf ":%s" (include "polydra.agentPort" .))
  "NVIDIA_VISIBLE_DEVICES" "void" }}
{{- if ne (.Values.mode | default "auto") "auto" }}{{ $_ := set $own "POLYDRA_MODE" .Values.mode }}{{ end }}
{{- if include "polydra.hasToken" . }}{{ $_ := set $own "POLYDRA_TOKEN_FILE" "/etc/polydra-telemetry/token" }}{{ end }}
{{- $usage := .Values.usage | default dict }}
{{- $utilization := dig "usefulUtilization" 0.1 $usage | float64 }}
{{- if ne $utilization 0.1 }}{{ $_ := set $own "POLYDRA_USEFUL_UTILIZATION" $utilization }}{{ end }}
{{- $window := dig "usefulWindowSeconds" 300 $usage | int }}
{{- if ne $window 300 }}{{ $_ := set $own "POLYDRA_USEFUL_WINDOW" $window }}{{ end }}
{{- if not (include "polydra.evicts" .) }}{{ $_ := set $own "POLYDRA_UPGRADE_EVICT" "false" }}{{ end }}
{{- if (.Values.driverUpgrade).force }}{{ $_ := set $own "POLYDRA_UPGRADE_FORCE" "true" }}{{ end }}
{{- if (.Values.driverUpgrade).deleteEmptyDir }}{{ $_ := set $own "POLYDRA_UPGRADE_DELETE_EMPTY_DIR" "true" }}{{ end }}
{{- range $name, $_ := .Values.env }}
{{- if or (hasKey $own $name) (eq $name "POLYDRA_NODE_NAME") }}
{{- fail (printf "env.%s: the chart sets this variable itself, from its other values" $name) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: polydra-node
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "polydra.agentSelector" . | nindent 6 }}
  # The old agent leaves only once the new one is ready, so the node is never without a driver.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels: {{ merge (include "polydra.agentSelector" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      annotations: {{ .Values.podAnnotations | default dict | toJson }}
    spec:
      serviceAccountName: polydra-node
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      nodeSelector: {{ .Values.nodeSelector | default dict | toJson }}
      affinity: {{ .Values.affinity | default dict | toJson }}
      imagePullSecrets: {{ .Values.imagePullSecrets | default list | toJson }}
      containers:
        - name: node
          {{- include "polydra.image" . | nindent 10 }}
          env:
            - name: POLYDRA_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- range $name, $value := merge $own (.Values.env | default dict) $defaults }}
            - name: {{ $name | quote }}
              value: {{ include "polydra.literal" $value }}
            {{- end }}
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
            # The type for containers that manage their host.
            seLinuxOptions: {type: spc_t}
            {{- end }}
            readOnlyRootFilesystem: true
          # The default is under /dev, which is the host's here.
          terminationMessagePath: /termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # A driver container mounts its files after we have started.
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
        # Without it devices are served, and nobody can read telemetry.
        - name: token
          secret: {secretName: polydra-telemetry, optional: true}
        {{- end }}
