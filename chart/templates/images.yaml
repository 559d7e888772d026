{{- if include "polydra.hasController" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: polydra-controller-pods
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  # The admission policy in this file restricts the patch to images and to placing a gated pod.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, deviceclasses], verbs: [get]}
  - {apiGroups: [polydra.dev], resources: [acceleratornodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: polydra-controller-pods
  labels: {{- include "polydra.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: polydra-controller-pods}
subjects:
  - {kind: ServiceAccount, name: polydra-controller, namespace: {{ .Release.Namespace | quote }}}
---
{{ include "polydra.controllerPolicy" (dict "root" . "name" "polydra-controller-images" "group" "" "resource" "pods" "operations" (list "UPDATE")) }}
  variables:
    - name: before
      expression: oldObject.spec.?initContainers.orValue([]) + oldObject.spec.containers
    - name: after
      expression: object.spec.?initContainers.orValue([]) + object.spec.containers
    - name: waits
      expression: {{ include "polydra.waitsForPlacement" . }}
  validations:
    - expression: >-
        {{ include "polydra.changedKeys" (list "dyn(oldObject.metadata)" "dyn(object.metadata)") }}.all(key,
        key in ["generation", "managedFields"] || variables.waits && key == "annotations") &&
        {{ include "polydra.changedKeys" (list "oldObject.metadata.?annotations.orValue({})" "object.metadata.?annotations.orValue({})") }}.all(key,
        key == "polydra.dev/placed") &&
        {{ include "polydra.changedKeys" (list "dyn(oldObject.spec)" "dyn(object.spec)") }}.all(key,
        key in ["containers", "initContainers"] || variables.waits && key in ["tolerations", "schedulingGates", "affinity"])
      message: of a pod, the Polydra controller may change only images, and the placement of one that waits for it
    - expression: >-
        object.spec.?tolerations.orValue([]).all(toleration, toleration.?key.orValue("") != "" ||
        oldObject.spec.?tolerations.orValue([]).exists(old, dyn(old) == dyn(toleration)))
      message: the Polydra controller may change only tolerations that name their taint
    # The API server itself refuses an update to any other field of a container.
    - expression: >-
        variables.after.all(container, variables.before.exists(old, old.name == container.name &&
        (old.image == container.image || (old.image == "BY-ACCELERATOR" &&
        oldObject.metadata.?annotations[?("image.polydra.dev/" + old.name)].orValue("").split(",").exists(entry,
        entry.contains("=") && entry.substring(entry.indexOf("=") + 1).trim() == container.image)))))
      message: the Polydra controller may change only the image BY-ACCELERATOR, to one that the container's annotation lists
{{- end }}
