{{- if include "polydra.hasController" . }}
{{- $create := list "CREATE" }}
{{ include "polydra.controllerPolicy" (dict "root" . "name" "polydra-controller-classes" "group" "resource.k8s.io" "resource" "deviceclasses") }}
  variables:
    - name: onlyNamesResource
      expression: >-
        {{- include "polydra.onlyNamesResource" . | nindent 8 }}
  validations:
    # The name is checked too. Otherwise the controller could take the name of another driver's class before that driver
    # is installed.
    - expression: >-
        variables.onlyNamesResource || [dyn(object), dyn(oldObject)].all(class, class == null ||
        class.metadata.name.matches("^[^.]+([.](runtime|impl)[.][^.]+)?$") &&
        class.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.kind == "AcceleratorClass" && owner.name == class.metadata.name.split(".")[0]))
      message: the controller may change only the DeviceClasses that an AcceleratorClass owns, and the resource names of the chart's
    # A config would set variables in tenants' containers, and a resource name would divert extended-resource requests.
    # A config that has only `enforced` can do nothing but make the agent refuse a claim.
    - expression: >-
        variables.onlyNamesResource || request.operation == "DELETE" ||
        dyn(object.spec).all(field, field == "selectors" || field == "config" &&
        dyn(object.spec).config.all(entry, entry.opaque.driver == "polydra.dev" &&
        entry.opaque.parameters.all(name, name in ["apiVersion", "kind", "enforced"])))
      message: the controller may give a DeviceClass only selectors, and a requirement that shares be enforced
---
{{ include "polydra.controllerPolicy" (dict "root" . "name" "polydra-controller-probe" "group" "resource.k8s.io" "resource" "resourceclaimtemplates" "operations" $create) }}
  validations:
    - expression: request.?dryRun.orValue(false)
      message: the controller may create a template only as a dry run
---
{{ include "polydra.controllerPolicy" (dict "root" . "name" "polydra-controller-lease" "group" "coordination.k8s.io" "resource" "leases" "operations" $create) }}
  validations:
    - expression: object.metadata.name == "polydra-controller"
      message: the controller may create only its own Lease
---
{{ include "polydra.controllerPolicy" (dict "root" . "name" "polydra-controller-events" "group" "" "resource" "events" "operations" $create) }}
  validations:
    - expression: >-
        object.involvedObject.?kind.orValue("") == "Pod" &&
        object.?source.?component.orValue("") == "polydra-controller" && object.?reportingComponent.orValue("") == ""
      message: the controller may record events only of pods, and in its own name
{{- if include "polydra.makesToken" . }}
---
{{ include "polydra.controllerPolicy" (dict "root" . "name" "polydra-controller-token" "group" "" "resource" "secrets" "operations" (list "UPDATE")) }}
  validations: {{- include "polydra.onlyMakesToken" . | nindent 4 }}
{{- end }}
{{- end }}
