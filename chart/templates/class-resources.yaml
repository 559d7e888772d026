{{- /*
These policies turn `limits: {class.polydra.dev/CLASS: N}` into a gated pod with a request for each claim, which the
controller then places. driver/api/src/placement defines the names that they share with it.
*/}}
{{- if include "polydra.hasController" . }}
{{- $api := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}{{ $api = . }}{{ end }}
{{- end }}
{{- $labels := include "polydra.labels" . | fromYaml }}
{{- $podCreation := `{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: "*"}` }}
{{- $containers := "(dyn(object).spec.containers + dyn(object).spec.?initContainers.orValue([]))" }}
{{- /* The class resources that `container` asks for. A count of 0 asks for nothing, and Kubernetes ignores it. */}}
{{- $asked := "container.?resources.?limits.orValue({}).filter(name, name.startsWith('class.polydra.dev/') && container.resources.limits[name] != '0')" }}
{{- $markedClaims := "dyn(object).spec.?resourceClaims.orValue([]).filter(claim, claim.?resourceClaimTemplateName.orValue('') == 'made-by-polydra-at-placement')" }}
{{- $gates := "dyn(object).spec.?schedulingGates.orValue([])" }}
{{- $isGated := printf "%s.exists(gate, gate.name == 'polydra.dev/placement')" $gates }}
{{- $addGate := printf "JSONPatch{op: 'add', path: '/spec/schedulingGates', value: %s + [{'name': 'polydra.dev/placement'}]}" $gates }}
{{- $annotations := "dyn(object).metadata.?annotations.orValue({})" }}
{{- $isBound := "dyn(object).spec.?nodeName.orValue('') != ''" }}
{{- $bound := "a pod that asks for a class cannot set spec.nodeName, because only the scheduler allocates devices; use a nodeSelector for kubernetes.io/hostname" }}
{{- /* A mutating policy cannot refuse a pod. It leaves the limit and an annotation with the reason, for this one. */}}
{{ include "polydra.guard" (dict "root" . "name" "polydra-class-resources") }}
  matchConstraints:
    resourceRules:
      - {{ $podCreation }}
  matchConditions:
    - name: asks-for-a-class
      expression: >-
        {{ $containers }}.exists(container, size({{ $asked }}) > 0) ||
        size({{ $markedClaims }}) > 0
  variables:
    - name: unexpanded
      expression: >-
        {{ $containers }}.map(container, {{ $asked }}).filter(names, size(names) > 0).map(names, names[0])
    - name: marked
      expression: >-
        {{ $markedClaims }}.map(claim, claim.name)
    - name: undescribed
      expression: >-
        variables.marked.filter(name, !(('request.polydra.dev/' + name) in {{ $annotations }}))
  validations:
    - expression: size(variables.unexpanded) == 0
      message: the pod's limit of class.polydra.dev/CLASS could not be turned into a claim
      {{- if $api }}
      messageExpression: >-
        {{ $annotations }}[?'polydra.dev/refused'].orValue(
        string(variables.unexpanded[0]) + ' names no AcceleratorClass; `polydra classes` lists them. If the class exists, ' +
        'the MutatingAdmissionPolicy polydra-class-resources did not run. It starts up to 30 seconds after an ' +
        'install or a restart of the API server, and needs the feature gate MutatingAdmissionPolicy. ' +
        '`polydra claim --into` works without it')
      {{- else }}
      messageExpression: >-
        string(variables.unexpanded[0]) + ' needs MutatingAdmissionPolicy, which the Polydra chart did not find in ' +
        'this cluster; remove the limit, and ask for the class with `polydra claim --into`'
      {{- end }}
    - expression: size(variables.undescribed) == 0
      messageExpression: >-
        'the claim ' + string(variables.undescribed[0]) + ' needs the annotation request.polydra.dev/' +
        string(variables.undescribed[0]) + ', which says what it asks for; to copy a pod, use ' +
        '`kubectl debug --keep-annotations`'
    - expression: size(variables.marked) == 0 || !({{ $isBound }})
      message: {{ $bound }}
    - expression: size(variables.marked) == 0 || {{ $isGated }}
      message: >-
        a pod with the claim template made-by-polydra-at-placement needs the scheduling gate polydra.dev/placement, or it
        would never get its devices
---
# Kubernetes warns, again and again, that it cannot find the template that a gated pod names. Nothing is wrong, since the
# controller makes that claim, and the warnings would bury the pod's real events and set off alerts.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ toJson (dict "name" "polydra-false-warnings" "labels" $labels) }}
spec:
  policyName: polydra-false-warnings
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson (dict "name" "polydra-false-warnings" "labels" $labels) }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    matchPolicy: Exact
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events], scope: "*"}
  # Every event passes by, and one that fails a match condition costs the API server less than one that is validated.
  matchConditions:
    - name: misses-our-template
      expression: >-
        object.?reason.orValue('') == 'FailedResourceClaimCreation' &&
        object.?message.orValue('').endsWith('"made-by-polydra-at-placement" not found')
  validations:
    - expression: "false"
      message: this template is not meant to exist, because the Polydra controller makes the claim
{{- if $api }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata: {{ toJson (dict "name" "polydra-class-resources" "labels" $labels) }}
spec:
  policyName: polydra-class-resources
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata: {{ toJson (dict "name" "polydra-class-resources" "labels" $labels) }}
spec:
  {{- /* The API server finds the classes before it matches, so with Fail a missing CRD would stop every pod. */}}
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  paramKind: {apiVersion: polydra.dev/v1beta1, kind: AcceleratorClass}
  matchConstraints:
    resourceRules:
      - {{ $podCreation }}
  matchConditions:
    - name: asks-for-this-class
      expression: >-
        {{ $containers }}.exists(container, {{ $asked }}.exists(name,
        name in ['class.polydra.dev/' + params.metadata.name, 'class.polydra.dev/' + params.metadata.name + '.gpu']))
  variables:
    - name: class
      expression: string(params.metadata.name)
    {{- /*
    Each container that asks for a class. A count that is no whole number is -1. An init container `isBrief` unless it
    is a sidecar.
    */}}
    - name: askers
      expression: >-
        {{- range $index, $field := list "containers" "initContainers" }}
        {{ if $index }}+ {{ end }}dyn(object).spec.?{{ $field }}.orValue([]).transformList(index, container, size({{ $asked }}) > 0, {
          'name': dyn(container.name),
          'path': dyn('/spec/{{ $field }}/' + string(index) + '/resources'),
          'resources': dyn(container.resources),
          'asked': dyn({{ $asked }}),
          'count': dyn({{ $asked }}.map(name, quantity(container.resources.limits[name])).map(count,
            count.isInteger() ? count.asInteger() : -1)[0]),
          'isInit': dyn({{ eq $index 1 }}),
          'isBrief': dyn({{ if $index }}container.?restartPolicy.orValue('') != 'Always'{{ else }}false{{ end }})
        })
        {{- end }}
    {{- /*
    A pod holds all of its claims for as long as it lives. So an init container borrows the claim of a container, which
    has not started yet. If no container has one, the largest init container lends its own to the others.
    */}}
    - name: lenders
      expression: >-
        variables.askers.exists(asker, !asker.isInit) ? variables.askers.filter(asker, !asker.isInit) :
        variables.askers.filter(asker, asker.isBrief &&
          asker.name == variables.askers.filter(one, one.isBrief &&
            variables.askers.all(other, !other.isBrief || other.count <= one.count))[0].name)
    - name: owners
      expression: >-
        variables.askers.filter(asker, !asker.isBrief || variables.lenders.exists(lender, lender.name == asker.name))
    - name: claims
      expression: dyn(object).spec.?resourceClaims.orValue([])
    {{- /* Claims are numbered, since a container's name may be taken or leave no room for a prefix. */}}
    - name: freeNames
      expression: >-
        (variables.owners.map(owner, 0) + variables.claims.map(claim, 0)).transformList(index, unused,
        'accelerator-' + string(index)).filter(name, !variables.claims.exists(claim, claim.name == name))
    - name: claimOf
      expression: variables.owners.transformMapEntry(index, owner, {string(owner.name):variables.freeNames[index]})
    {{- /* Each amount of hostPerDevice times each count. CEL cannot multiply a quantity, so this keeps its unit. */}}
    - name: needs
      expression: >-
        {{- range $index, $field := list "cpu" "memory" "storage" }}
        {{ if $index }}+ {{ end }}[string(dyn(params).spec.?capabilities.?hostPerDevice.?{{ $field }}.orValue('0'))].map(each,
          variables.askers.filter(asker, asker.count > 0 && each != '0').map(asker, {
            'asker': dyn(asker),
            'resource': dyn('{{ eq $field "storage" | ternary "ephemeral-storage" $field }}'),
            'each': dyn(each),
            'total': dyn('%.9f'.format([double(each.find('^[0-9.]+')) * double(asker.count)]).replace(',', '') +
              each.find('[A-Za-z]*$'))
          }))[0]
        {{- end }}
    - name: problems
      expression: >-
        ({{ $isBound }} ? ['{{ $bound }}'] : []) +
        variables.askers.map(asker, asker.asked.filter(name, !(name in
          ['class.polydra.dev/' + variables.class, 'class.polydra.dev/' + variables.class + '.gpu']))).filter(others,
          size(others) > 0).map(others,
          'a pod can ask for only one class, but this one asks for class.polydra.dev/' + variables.class + ' and ' +
          string(others[0])) +
        variables.askers.filter(asker, size(asker.asked) > 1).map(asker,
          'container ' + string(asker.name) + ' asks for ' + variables.class + ' both with and without .gpu; keep one') +
        variables.askers.filter(asker, asker.count < 1 || asker.count > 32).map(asker,
          'container ' + string(asker.name) + ' asks for ' + string(asker.resources.limits[asker.asked[0]]) +
          ' devices, but a claim has 1 to 32, all on one node; for more, run several pods') +
        variables.askers.filter(asker,
          asker.resources.?requests[?asker.asked[0]].orValue('') != asker.resources.limits[asker.asked[0]]).map(asker,
          'container ' + string(asker.name) + ' must request as many devices as its limit') +
        variables.askers.filter(asker, asker.isBrief && variables.lenders.all(lender, lender.count < asker.count)).map(asker,
          'init container ' + string(asker.name) + ' uses the devices of a container, so it cannot ask for more ' +
          'than the largest container does') +
        variables.needs.filter(need, need.resource in need.asker.resources.limits &&
          quantity(need.asker.resources.limits[need.resource]).isLessThan(quantity(need.total))).map(need,
          'container ' + string(need.asker.name) + ' has a ' + string(need.resource) + ' limit of ' +
          string(need.asker.resources.limits[need.resource]) + ', but the class ' + variables.class + ' needs ' +
          string(need.each) + ' for each of its ' + string(need.asker.count) + ' devices')
  mutations:
    {{- /* This is one patch, so that a pod never loses its limit without getting its claim. */}}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          (size(variables.problems) > 0 ?
            [JSONPatch{op: 'add', path: '/metadata/annotations/polydra.dev~1refused', value: variables.problems[0]}] :
            ({{ $isGated }} ? [] : [{{ $addGate }}]) +
            [JSONPatch{op: 'add', path: '/spec/resourceClaims', value: variables.claims + variables.owners.map(owner,
              {'name': variables.claimOf[owner.name], 'resourceClaimTemplateName': 'made-by-polydra-at-placement'})}] +
            variables.owners.map(owner, JSONPatch{op: 'add',
              path: '/metadata/annotations/request.polydra.dev~1' + variables.claimOf[owner.name],
              value: '{"acceleratorClass":"' + variables.class + '","count":' + string(owner.count) + '}'}) +
            {{- range list "limits" "requests" }}
            variables.askers.map(asker, JSONPatch{op: 'remove',
              path: string(asker.path) + '/{{ . }}/' + jsonpatch.escapeKey(asker.asked[0])}) +
            {{- end }}
            variables.askers.map(asker, JSONPatch{op: 'add', path: string(asker.path) + '/claims',
              value: asker.resources.?claims.orValue([]) + [{'name': variables.claimOf[asker.name in variables.claimOf ?
                asker.name :
                (variables.lenders.filter(lender, lender.count == asker.count) +
                  variables.lenders.filter(lender, lender.count > asker.count))[0].name]}]}) +
            variables.needs.filter(need,
              quantity(need.asker.resources.requests[?need.resource].orValue('0')).isLessThan(quantity(need.total))).map(need,
              JSONPatch{op: 'add', path: string(need.asker.path) + '/requests/' + string(need.resource), value: need.total}))
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata: {{ toJson (dict "name" "polydra-copied-pods" "labels" $labels) }}
spec:
  policyName: polydra-copied-pods
---
# A copy of a placed pod, from `kubectl debug` or a backup, needs claims of its own, so it is placed again. It may get
# other hardware, so it loses the first pod's placement and the images that were chosen for that.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata: {{ toJson (dict "name" "polydra-copied-pods" "labels" $labels) }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {{ $podCreation }}
  matchConditions:
    - name: lacks-the-gate
      expression: size({{ $markedClaims }}) > 0 && !{{ $isGated }} && !({{ $isBound }})
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [{{ $addGate }}] +
          {{- range list "containers" "initContainers" }}
          dyn(object).spec.?{{ . }}.orValue([]).transformList(index, container,
            {{ $annotations }}[?('image.polydra.dev/' + container.name)].orValue('').split(',').exists(entry,
              entry.contains('=') && entry.substring(entry.indexOf('=') + 1).trim() == container.?image.orValue('')),
            JSONPatch{op: 'add', path: '/spec/{{ . }}/' + string(index) + '/image', value: 'BY-ACCELERATOR'}) +
          {{- end }}
          ('polydra.dev/placed' in {{ $annotations }} ?
            [JSONPatch{op: 'remove', path: '/metadata/annotations/polydra.dev~1placed'}] : [])
{{- end }}
{{- end }}
