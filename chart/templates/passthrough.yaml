{{- /* A tenant with a device's VFIO group programs the hardware itself, so an admin chooses the namespaces that may. */}}
{{- if include "polydra.resourceApi" . }}
{{ include "polydra.guard" (dict "root" . "name" "polydra-passthrough") }}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: polydra.dev/passthrough, operator: NotIn, values: ["true"]}
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [resourceclaims, resourceclaimtemplates], scope: "*"}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims/status], scope: "*"}
  matchConditions:
    # The check at creation only tells the tenant early. The one at allocation covers every class that has the
    # config, whatever its name. A claim that is already allocated keeps its devices.
    - name: asks-for-passthrough
      expression: >-
        request.operation == "CREATE" ?
        object.spec.?spec.orValue(object.spec).?devices.?requests.orValue([]).exists(r,
        ([r.?exactly.orValue(r)] + r.?firstAvailable.orValue([])).exists(s, s.?deviceClassName.orValue("") == "passthrough.polydra.dev")) :
        !oldObject.?status.?allocation.hasValue() && object.?status.?allocation.?devices.?config.orValue([]).exists(c,
        c.source == "FromClass" && c.?opaque.?driver.orValue("") == "polydra.dev" &&
        dyn(c.opaque.parameters).?passthrough.orValue(false) == true)
  validations:
    - expression: "false"
      reason: Forbidden
      messageExpression: >-
        "namespace " + request.namespace + " may not have devices passed through; an admin allows that with the label polydra.dev/passthrough=true"
{{- end }}
