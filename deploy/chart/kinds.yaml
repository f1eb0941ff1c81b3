# Istio's kinds that Lateen reads: for the CRDs, the webhook and the control plane's rights.
- kind: AuthorizationPolicy
  plural: authorizationpolicies
  short: ap
  group: security.istio.io
  versions: [v1, v1beta1]
  columns: [action]
- kind: PeerAuthentication
  plural: peerauthentications
  short: pa
  group: security.istio.io
  versions: [v1, v1beta1]
  columns: [mtls.mode]
- kind: ServiceEntry
  plural: serviceentries
  short: se
  group: networking.istio.io
  versions: [v1, v1beta1, v1alpha3]
  columns: [hosts, location, resolution]
- kind: WorkloadEntry
  plural: workloadentries
  short: we
  group: networking.istio.io
  versions: [v1, v1beta1, v1alpha3]
  columns: [address]
