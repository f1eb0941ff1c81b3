{{- if .Values.crds.install }}
{{- range $kind := .Files.Get "kinds.yaml" | fromYamlArray }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
{{ include "lateen.clusterMetadata" (list $ "crds" (printf "%s.%s" $kind.plural $kind.group)) }}
  # Deleting a CRD deletes every policy of its kind.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: {{ $kind.group }}
  scope: Namespaced
  names:
    kind: {{ $kind.kind }}
    plural: {{ $kind.plural }}
    shortNames: [{{ $kind.short }}]
    categories: [istio-io, {{ replace "." "-" $kind.group }}]
  versions:
    {{- range $kind.versions }}
    - name: {{ . }}
      served: true
      storage: {{ eq . "v1" }}
      subresources: {status: {}}
      # The webhook checks the fields. A schema would drop a misspelt one, which can widen a policy.
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        {{- range $kind.columns }}
        - {name: {{ splitList "." . | last | title }}, type: string, jsonPath: .spec.{{ . }}}
        {{- end }}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    {{- end }}
{{- end }}
{{- end }}
