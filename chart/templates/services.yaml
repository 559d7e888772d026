{{- $kubeletDir := clean .Values.kubeletDir }}
{{- $pluginDir := printf "%s/plugins/polydra.dev" $kubeletDir }}
{{- $runDir := printf "/%s/dev/shm/polydra" .Values.hostRoot | clean }}
{{- $selector := dict "app.kubernetes.io/name" "polydra" "app.kubernetes.io/component" "services" }}
# This account has no permissions. OpenShift needs one to which it can grant the pod's privileges.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: polydra-services
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
# Runs the vendors' daemons that must outlive the agent, on those nodes whose agent asks for that.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: polydra-services
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  # A daemon's end is the end of its clients' work, so an upgrade must leave these pods running.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels: {{ merge (deepCopy $selector) (.Values.podLabels | default dict) | toJson }}
      {{- include "polydra.unlessEmpty" (dict "annotations" .Values.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: polydra-services
      # A daemon tells its clients apart by their process IDs.
      hostPID: true
      nodeSelector: {polydra.dev/services: "true"}
      tolerations: [{operator: Exists}]
      {{- include "polydra.unlessEmpty" (dict
        "priorityClassName" (include "polydra.agentPriority" .)
        "imagePullSecrets" .Values.imagePullSecrets) | nindent 6 }}
      containers:
        - name: services
          {{- include "polydra.image" . | nindent 10 }}
          args: [supervise]
          env:
            {{- $own := dict "POLYDRA_KUBELET_DIR" $kubeletDir "POLYDRA_HOST_ROOT" (printf "/host/%s" .Values.hostRoot | clean) }}
            {{- range $name, $value := merge $own (.Files.Get "families.yaml" | fromYaml).guardEnv }}
            - name: {{ $name | quote }}
              value: {{ include "polydra.literal" $value }}
            {{- end }}
          # There is no limit, since the daemons' memory grows with their clients.
          resources: {requests: {cpu: 10m, memory: 64Mi}}
          securityContext:
            # The daemons open device nodes, and each gets a /dev/shm of its own. One may enter the host's network.
            privileged: true
            {{- if include "polydra.isOpenShift" . }}
            seLinuxOptions: {type: spc_t}
            {{- end }}
            readOnlyRootFilesystem: true
          terminationMessagePath: /termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: run, mountPath: {{ printf "/host%s" $runDir | toJson }}}
            - {name: dev, mountPath: /dev}
            - {name: plugin, mountPath: {{ $pluginDir | toJson }}, readOnly: true}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: run
          hostPath: {path: {{ $runDir | toJson }}, type: DirectoryOrCreate}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: plugin
          hostPath: {path: {{ $pluginDir | toJson }}, type: DirectoryOrCreate}
