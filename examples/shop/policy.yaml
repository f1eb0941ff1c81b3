# Once an ALLOW policy selects a workload, whatever no such policy allows is refused.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: only-checkout-pays, namespace: shop}
spec:
  selector:
    matchLabels: {app: payments}
  action: ALLOW
  rules:
    - from:
        - source:
            principals: [cluster.local/ns/shop/sa/checkout]
