apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: polydra-node
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:polydra-node"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: slice
      expression: 'request.operation == "DELETE" ? oldObject : object'
  validations:
    - expression: variables.node != ""
      message: a Polydra agent needs a token that is bound to its pod
    - expression: variables.slice.spec.?nodeName.orValue("") == variables.node && variables.slice.spec.driver == "polydra.dev"
      messageExpression: '"this agent may change only the polydra.dev slices of node " + variables.node'
    # Under another node's pool name or slice name, it could displace that node's devices.
    - expression: >-
        request.operation == "DELETE" || (object.spec.pool.name == variables.node &&
        (size(variables.node) > 235 || (size(object.metadata.name) > 5 &&
        object.metadata.name.substring(5) == "-polydra.dev-" + variables.node)))
      messageExpression: '"this agent must name its pool and slices after node " + variables.node'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: polydra-node
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  policyName: polydra-node
  validationActions: [Deny]
