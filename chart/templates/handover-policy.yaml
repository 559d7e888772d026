{{- /*
When a node has two agent pods, the DaemonSet controller deletes the older one as soon as it is unready, whatever the
state of the newer one. A kubelet restart, an API outage and a missed heartbeat each make a working agent unready for a
moment, and no probe can hide a missed heartbeat. This policy refuses that deletion.

The policy is evaluated once for each agent pod: `params` is that pod, the possible successor, and `oldObject` is the
pod being deleted. A refusal also holds up the rest of the rollout. So the policy does not protect an agent that has
never been ready, or that became unready long before its successor was created.
*/}}
{{- $agents := dict "matchLabels" (include "polydra.agentSelector" . | fromYaml) }}
{{- $eachAgent := dict "namespace" .Release.Namespace "selector" $agents "parameterNotFoundAction" "Allow" -}}
{{ include "polydra.guard" (dict "root" . "name" "polydra-handover" "paramRef" $eachAgent) }}
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}}
    objectSelector: {{ toJson $agents }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods], scope: Namespaced}
  matchConditions:
    # This lets forced deletions through, and also the deletion of a pod that has ended, which has no grace period
    # either.
    - name: is-not-forced
      expression: request.options.?gracePeriodSeconds.orValue(1) != 0 && !has(dyn(oldObject).metadata.deletionTimestamp)
    # Until a DaemonSet's pod is scheduled, only its affinity names its node.
    - name: has-a-successor
      expression: >-
        dyn(params).spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([]).exists(term,
        term.?matchFields.orValue([]).exists(field, dyn(oldObject).spec.?nodeName.orValue("") in field.values)) &&
        timestamp(dyn(params).metadata.creationTimestamp) > timestamp(dyn(oldObject).metadata.creationTimestamp) &&
        !has(dyn(params).metadata.deletionTimestamp)
    # Up to Kubernetes 1.34, a kubelet that has just started reports each running pod as ready until it has probed it.
    # So an agent sets a condition on its pod once it has passed its checks. It counts if the running container set it.
    - name: successor-has-not-passed-its-checks
      expression: >-
        !(dyn(params).status.?conditions.orValue([]).exists(ready, ready.type == "Ready" && ready.status == "True") &&
        dyn(params).status.?conditions.orValue([]).exists(passed, passed.type == "polydra.dev/ChecksPassed" &&
        passed.status == "True" && dyn(params).status.?containerStatuses.orValue([]).exists(container,
        container.name == "node" && container.?state.?running.?startedAt.hasValue() &&
        timestamp(container.state.running.startedAt) <= timestamp(passed.lastTransitionTime))))
    # The agent that a rollback restores may not set that condition. A ready successor then counts as proven in only two
    # cases. Either the old agent is ready too, and minReadySeconds outlasts the false report. Or the kubelet reported
    # the old agent's containers as unready well before. The first case excludes an old agent that became ready again at
    # the same moment as its successor, because a deletion may still be on its way.
    - name: successor-is-unproven
      expression: >-
        !dyn(params).status.?conditions.orValue([]).exists(successor, successor.type == "Ready" && successor.status == "True" &&
        dyn(oldObject).status.?conditions.orValue([]).exists(condition,
        condition.type == "Ready" && condition.status == "True" &&
        !(timestamp(condition.lastTransitionTime) >= timestamp(dyn(params).metadata.creationTimestamp) + duration("1s") &&
        timestamp(condition.lastTransitionTime) > timestamp(successor.lastTransitionTime) - duration("2s") &&
        timestamp(condition.lastTransitionTime) < timestamp(successor.lastTransitionTime) + duration("10s")) ||
        condition.type == "ContainersReady" && condition.status == "False" &&
        timestamp(condition.lastTransitionTime) < timestamp(successor.lastTransitionTime) - duration("10s")))
  validations:
    # If a pod has never been ready, its Ready condition has not changed since the pod started.
    - expression: >-
        !has(dyn(oldObject).status.startTime) || !dyn(oldObject).status.?conditions.orValue([]).exists(condition,
        condition.type == "Ready" && (condition.status == "True" ||
        timestamp(condition.lastTransitionTime) > timestamp(dyn(oldObject).status.startTime) + duration("1s") &&
        timestamp(condition.lastTransitionTime) > timestamp(dyn(params).metadata.creationTimestamp) - duration("1h")))
      reason: Forbidden
      messageExpression: >-
        "this agent stays until its successor " + string(dyn(params).metadata.name) +
        " is ready. Fix or roll back the upgrade. If the node is down, or fails a check with either agent, fix it or delete this pod with --force"
