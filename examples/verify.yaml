# This Job runs `polydra verify` on the node that it names, as docs/verify.md describes. Create it in
# Polydra's namespace, after verify-claim.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: verify-NODE-
  labels: {app.kubernetes.io/name: polydra-verify}
spec:
  backoffLimit: 0
  # This also ends the wait on a node that has no free device.
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels: {app.kubernetes.io/name: polydra-verify}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields: [{key: metadata.name, operator: In, values: [NODE]}]
      tolerations:
        - operator: Exists
      resourceClaims:
        - {name: verify, resourceClaimTemplateName: verify}
      containers:
        - name: verify
          # Set this to the agent's image.
          image: polydra:0.1.0
          command: [polydra, verify, --claim=$(NAMESPACE)/verify]
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: POLYDRA_HOST_ROOT, value: /host}
            - {name: POLYDRA_KUBELET_DIR, value: /host/var/lib/kubelet}
            - {name: POLYDRA_CONFIG, value: /etc/polydra/config.yaml}
          resources:
            claims: [{name: verify}]
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: config, mountPath: /etc/polydra, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: config
          configMap: {name: polydra-node}
        - name: tmp
          emptyDir: {}
