{{- /*
A ResourceQuota limits only the names that it lists, and one accelerator has many names. So in a namespace whose quota
limits accelerators by any name, these policies refuse the names that it does not list.

A policy sees one quota at a time and cannot ask whether some other quota lists a name. Each quota that limits
accelerators must therefore list the name, unless it has the label below.
*/}}
{{- $label := "polydra.dev/unlisted-accelerators" }}
{{- $eachQuota := dict "parameterNotFoundAction" "Allow" "selector" (dict "matchExpressions" (list (dict "key" $label "operator" "NotIn" "values" (list "allowed")))) }}
{{- /*
The accelerators' extended resources. A vendor's whole domain would be too wide, since NICs have names in it too. So
these are the names that have a DeviceClass, with any suffix such as .shared, and the others that an agent can serve.
*/}}
{{- $resources := prepend (.Files.Get "families.yaml" | fromYaml).otherResources "polydra[.]dev/.+" }}
{{- $shipped := regexFindAll "(?m)^[^#\\s]+" (.Files.Get "deviceclasses/extended-resources.txt") -1 }}
{{- range concat $shipped (.Values.deviceClasses.moreResources | default list) }}
{{- if not (regexMatch (printf "^(%s)([.-].+)?$" (join "|" $resources)) .) }}
{{- $resources = append $resources (replace "." "[.]" .) }}
{{- end }}
{{- end }}
{{- $resource := printf "(%s)([.-].+)?" (join "|" $resources) }}
{{- /* A DeviceClass with such a name is ours. One with no dot may be an AcceleratorClass's or another driver's. */}}
{{- $ourClass := ".+[.]polydra[.]dev|[^.]+[.](impl|runtime)[.][^.]+" }}
{{- $class := printf "(%s|[^.]+)" $ourClass }}
{{- $suffix := ".deviceclass.resource.k8s.io/devices" }}
{{- $classKey := printf "%s%s" $class (replace "." "[.]" $suffix) }}
{{- $classResourceKey := "(requests[.]|limits[.])?class[.]polydra[.]dev/.+" }}
{{- $key := printf "^(requests[.]%s|%s|requests[.]deviceclass[.]resource[.]kubernetes[.]io/%s|%s)$" $resource $classKey $class $classResourceKey }}
{{- $hard := "dyn(params).spec.?hard.orValue({})" }}
{{- $isScoped := "size(dyn(%[1]s).spec.?scopes.orValue([])) + size(dyn(%[1]s).spec.?scopeSelector.?matchExpressions.orValue([])) > 0" }}
{{- $limitsAccelerators := printf "%s.exists(key, key.matches('%s'))" $hard $key }}
{{- $refusal := "'failed quota: ' + string(dyn(params).metadata.name) + ': it limits accelerators, but not '" }}
{{- $orLabel := printf "label it %s=allowed" $label }}
{{ include "polydra.guard" (dict "root" . "name" "polydra-quota-pods" "paramRef" $eachQuota) }}
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: "*"}
  matchConditions:
    - name: limits-accelerators
      expression: {{ quote $limitsAccelerators }}
  variables:
    {{- /* An extended resource always has a limit, and a limit of 0 asks for nothing. */}}
    - name: unlisted
      expression: >-
        (dyn(object).spec.containers + dyn(object).spec.?initContainers.orValue([])).map(container,
        container.?resources.?limits.orValue({}).filter(name, name.contains('/') && container.resources.limits[name] != '0' &&
        !(('requests.' + name) in {{ $hard }}) && name.matches('^{{ $resource }}$'))).filter(names, size(names) > 0)
  validations:
    - expression: size(variables.unlisted) == 0
      reason: Forbidden
      messageExpression: >-
        {{ $refusal }} + string(variables.unlisted[0][0]) + '; ask for what it lists, or have an admin add the key requests.' +
        string(variables.unlisted[0][0]) + ' to it or {{ $orLabel }}'
{{- if include "polydra.resourceApi" . }}
---
{{ include "polydra.guard" (dict "root" . "name" "polydra-quota-claims" "paramRef" $eachQuota) }}
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [resourceclaims], scope: "*"}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims/status], scope: "*"}
  matchConditions:
    {{- /*
    Only the allocation says for certain whose devices a DeviceClass selects. Checking it also stops a claim that is
    older than the quota. A claim that is already allocated keeps its devices.
    */}}
    - name: creates-or-allocates
      expression: request.operation == "CREATE" || dyn(object).?status.?allocation.hasValue() && !dyn(oldObject).?status.?allocation.hasValue()
    - name: limits-accelerators
      expression: {{ quote $limitsAccelerators }}
    {{- /*
    The scheduler's claim for a pod's extended resource is checked only when it is allocated. A tenant can write the
    annotation too, but cannot bind pods. This is no variable, because a message cannot use the authorizer.
    */}}
    {{- $isForResource := "'resource.kubernetes.io/extended-resource-claim' in dyn(object).metadata.?annotations.orValue({})" }}
    - name: is-not-created-by-a-scheduler
      expression: >-
        !(request.operation == 'CREATE' && {{ $isForResource }} &&
        authorizer.group('').resource('pods').subresource('binding').namespace(request.namespace).check('create').allowed())
  variables:
    - name: isScoped
      expression: {{ printf $isScoped "params" | quote }}
    - name: allocated
      expression: >-
        request.operation == 'CREATE' ? [] :
        dyn(object).status.allocation.?devices.?results.orValue([]).filter(result, result.driver == 'polydra.dev').map(result,
        string(result.request).split('/')[0])
    {{- /*
    The scheduler makes a claim for a pod's extended resource, and the quota has already charged that pod. These are the
    DeviceClasses of the resources that it lists, named as in extended-resources.yaml.
    */}}
    - name: chargedToPods
      expression: >-
        {{ $hard }}.filter(key, key.startsWith('requests.') && key.contains('/')).map(key,
        string(key).substring(9).split('/')).map(parts, parts[1].lowerAscii().replace('_', '-') + '.' + parts[0] + '.polydra.dev')
    - name: isSchedulers
      expression: {{ printf "request.operation == 'UPDATE' && %s" $isForResource | quote }}
    - name: isControllers
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:polydra-controller"
    {{- /* A quota with a scope counts no claim, whatever it lists. */}}
    - name: unlisted
      expression: >-
        dyn(object).spec.?devices.?requests.orValue([]).map(asked,
        (asked.?firstAvailable.hasValue() ? asked.firstAvailable : [asked.?exactly.orValue(asked)]).map(choice,
        string(choice.?deviceClassName.orValue(''))).filter(name,
        (variables.isControllers || asked.name in variables.allocated || name.matches('^({{ $ourClass }})$')) &&
        (variables.isScoped || !((name + '{{ $suffix }}') in {{ $hard }})) &&
        !(name in variables.chargedToPods && variables.isSchedulers))).filter(names, size(names) > 0)
  validations:
    - expression: size(variables.unlisted) == 0
      reason: Forbidden
      messageExpression: >-
        {{ $refusal }} + 'the DeviceClass ' + string(variables.unlisted[0][0]) +
        '; ask for what it lists, or have an admin add the key ' + string(variables.unlisted[0][0]) + '{{ $suffix }} to ' +
        (variables.isScoped ? 'a quota that has no scope and, since this one counts no claims, ' : 'it or ') + '{{ $orLabel }}'
{{- end }}
---
# Kubernetes accepts these keys and then counts nothing under them.
{{ include "polydra.guard" (dict "root" . "name" "polydra-quota-keys") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [resourcequotas], scope: "*"}
  variables:
    - name: added
      expression: >-
        dyn(object).spec.?hard.orValue({}).filter(key,
        request.operation == 'CREATE' || !(key in dyn(oldObject).spec.?hard.orValue({})))
    - name: classResources
      expression: variables.added.filter(key, key.matches('^{{ $classResourceKey }}$'))
    - name: classes
      expression: variables.added.filter(key, key.matches('^{{ $classKey }}$'))
  validations:
    - expression: size(variables.classResources) == 0
      messageExpression: >-
        string(variables.classResources[0]) + ' would count nothing, because a pod gives up that limit for a claim; ' +
        'use the key ' + string(variables.classResources[0]).split('/')[1].split('.')[0] + '{{ $suffix }}'
    - expression: size(variables.classes) == 0 || !({{ printf $isScoped "object" }})
      messageExpression: >-
        string(variables.classes[0]) + ' would count nothing, because a quota with a scope counts no claims; ' +
        'put the key in a quota that has no scope'
---
# Two quotas that list different accelerators each refuse those of the other. This only warns, because an admin who
# moves keys between quotas passes through that state.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: polydra-quota-overlap
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  policyName: polydra-quota-overlap
  validationActions: [Warn]
  paramRef: {{ toJson $eachQuota }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: polydra-quota-overlap
  labels: {{- include "polydra.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    objectSelector: {{ toJson $eachQuota.selector }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [resourcequotas], scope: "*"}
  matchConditions:
    {{- /* The selector also matches an update that adds the label. */}}
    - name: is-another-quota
      expression: >-
        dyn(object).metadata.name != dyn(params).metadata.name &&
        dyn(object).metadata.?labels[?'{{ $label }}'].orValue('') != 'allowed'
  variables:
    - name: keys
      expression: >-
        [dyn(object), dyn(params)].map(quota, quota.spec.?hard.orValue({}).filter(key, key.matches('{{ $key }}')))
  validations:
    - expression: variables.keys.exists(keys, size(keys) == 0) || sets.equivalent(variables.keys[0], variables.keys[1])
      messageExpression: >-
        'this quota and ' + string(dyn(params).metadata.name) + ' list different accelerators, and the namespace can ' +
        'use only those that both list; put all of the keys in one quota'
