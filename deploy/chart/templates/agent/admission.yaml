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
  matchConditions:
    - name: by-the-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:lateen-agent"
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - message: the Lateen agent may change only the pods of its own node
      reason: Forbidden
      expression: >-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
        .exists(node, node == oldObject.spec.?nodeName.orValue(""))
    # The API server itself ignores a change to the spec that comes this way.
    - message: the Lateen agent may change only the annotation ambient.istio.io/redirection
      reason: Forbidden
      expression: >-
        object.?status == oldObject.?status &&
        object.metadata.?labels == oldObject.metadata.?labels &&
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
