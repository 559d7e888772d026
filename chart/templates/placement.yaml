{{- /* What the controller needs in order to place jobs and nominate pods, beyond the edits of pods in images.yaml. */}}
{{- if include "polydra.hasController" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: polydra-controller-placement
  labels: {{- include "polydra.labels" . | nindent 4 }}
rules:
  # The admission policies in this file restrict the writes to gated pods, their claims, and nominations.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # A job's owner says how many pods the job will have.
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs, pytorchjobs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: polydra-controller-placement
  labels: {{- include "polydra.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: polydra-controller-placement}
subjects:
  - {kind: ServiceAccount, name: polydra-controller, namespace: {{ .Release.Namespace | quote }}}
---
{{ include "polydra.controllerPolicy" (dict "root" . "name" "polydra-controller-pod-status" "group" "" "resource" "pods/status" "operations" (list "UPDATE")) }}
  variables:
    - name: changed
      expression: >-
        {{ include "polydra.changedKeys" (list "dyn(oldObject.status)" "dyn(object.status)") }}
    - name: places
      expression: >-
        {{ include "polydra.waitsForPlacement" . }} &&
        variables.changed.all(key, key in ["resourceClaimStatuses", "conditions"]) &&
        object.status.?conditions.orValue([]).map(condition, condition.type + "=" + condition.status) ==
        oldObject.status.?conditions.orValue([]).map(condition, condition.type + "=" + condition.status)
    - name: nominates
      expression: >-
        oldObject.spec.?nodeName.orValue("") == "" && !has(oldObject.spec.schedulingGates) &&
        (has(oldObject.spec.resourceClaims) || "extendedResourceClaimStatus" in dyn(oldObject.status)) &&
        variables.changed.all(key, key == "nominatedNodeName") && object.status.?nominatedNodeName.orValue("") != ""
  validations:
    # A write to the status can also change a pod's labels and owners.
    - expression: >-
        {{ include "polydra.changedKeys" (list "dyn(oldObject.metadata)" "dyn(object.metadata)") }}.all(key, key == "managedFields") &&
        (variables.places || variables.nominates)
      message: >-
        of a status, the controller may change only a gated pod's claims and the reasons of its conditions,
        or set the nominated node of an unbound pod that has claims
---
{{ include "polydra.controllerPolicy" (dict "root" . "name" "polydra-controller-claims" "group" "resource.k8s.io" "resource" "resourceclaims" "operations" (list "CREATE" "DELETE")) }}
  variables:
    - name: claim
      expression: 'dyn(request.operation == "DELETE" ? oldObject : object)'
  validations:
    - expression: >-
        variables.claim.metadata.?ownerReferences.orValue([]).map(owner, owner.kind + "/" + owner.uid) ==
        ["Pod/" + variables.claim.metadata.?labels[?"polydra.dev/placement"].orValue("")]
      message: the controller may create and delete only the claims of placement, each of which one pod owns
    - expression: request.operation == "CREATE" || !variables.claim.?status.?allocation.hasValue()
      message: the controller may not delete a claim that holds devices
    - expression: >-
        request.operation == "DELETE" ||
        !has(variables.claim.metadata.finalizers) &&
        variables.claim.spec.devices.?config.orValue([]).all(config, config.opaque.driver == "polydra.dev") &&
        variables.claim.spec.devices.?requests.orValue([]).all(asked, [asked.?exactly.orValue(asked)].all(exactly,
        !exactly.?adminAccess.orValue(false) && exactly.?deviceClassName.orValue("").matches("^[^.]+([.]impl[.][^.]+)?$")))
      message: the controller's claims may ask only for an AcceleratorClass, and never for admin access
{{- end }}
