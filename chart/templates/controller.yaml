{{- if include "polydra.hasController" . }}
{{- $values := .Values.controller }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: polydra-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  replicas: {{ dig "replicas" 1 $values }}
  selector:
    matchLabels: {{- include "polydra.controllerSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "polydra.controllerSelector" . | nindent 8 }}
    spec:
      serviceAccountName: polydra-controller
      {{- include "polydra.unlessEmpty" (merge (dict "imagePullSecrets" .Values.imagePullSecrets)
        (pick $values "tolerations" "nodeSelector" "affinity" "priorityClassName")) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "polydra.controllerSelector" . | nindent 14 }}
      containers:
        - name: controller
          {{- include "polydra.image" . | nindent 10 }}
          command: [/usr/bin/polydra-controller]
          env:
            - name: POLYDRA_IDENTITY
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            - {name: POLYDRA_HTTP_PORT, value: "8080"}
            - {name: POLYDRA_LOG_LEVEL, value: {{ $values.logLevel | default "info" }}}
            {{- if include "polydra.makesToken" . }}
            - {name: POLYDRA_MAKE_TOKEN, value: "true"}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{ $values.resources | default dict | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "polydra.unprivileged" . | nindent 12 }}
{{- end }}
