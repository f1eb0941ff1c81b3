# Values for Istio's istiod chart. See docs/migrate-from-istio.md.
env:
  CA_TRUSTED_NODE_ACCOUNTS: istio-system/ztunnel,istio-system/lateen-proxy
