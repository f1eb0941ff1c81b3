{{- if and .Values.agent.enabled .Values.agent.admissionPolicy }}
# The right to patch a pod's status reaches any pod's labels and addresses. This narrows it to what the agent writes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "lateen.clusterMetadata" (list . "agent" "lateen-agent") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  matchConditions:
    - name: by-the-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:lateen-agent"
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
    - {name: labelsBefore, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: labelsAfter, expression: "object.metadata.?labels.orValue({})"}
  validations:
    - message: the Lateen agent may change only the pods of its own node
      reason: Forbidden
      expression: >-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
        .exists(node, node == oldObject.spec.?nodeName.orValue(""))
    - message: the Lateen agent may delete only a pod that waits for its sidecar's rules
      reason: Forbidden
      expression: >-
        request.operation != "DELETE" || oldObject.status.?initContainerStatuses.orValue([])
        .exists(container, !container.ready && container.name ==
        {{ get (.Values.agent.env | default dict) "REPAIR_INIT_CONTAINER_NAME" | default "istio-validation" | quote }})
    # The API server itself ignores a change to the spec that comes this way.
    - message: the Lateen agent may change only the annotation ambient.istio.io/redirection
      reason: Forbidden
      expression: >-
        request.operation == "DELETE" ||
        object.?status == oldObject.?status &&
        [variables.labelsBefore, variables.labelsAfter].all(labels, labels.all(key,
        {{- if eq (toString .Values.agent.repair) "label" }}
        key == {{ get (.Values.agent.env | default dict) "REPAIR_BROKEN_POD_LABEL_KEY" | default "cni.istio.io/uninitialized" | quote }} ||
        {{- end }}
        variables.labelsBefore[?key] == variables.labelsAfter[?key])) &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        [variables.before, variables.after].all(annotations, annotations.all(key,
        key == "ambient.istio.io/redirection" || variables.before[?key] == variables.after[?key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "lateen.clusterMetadata" (list . "agent" "lateen-agent") }}
spec:
  policyName: lateen-agent
  validationActions: [Deny]
{{- end }}
