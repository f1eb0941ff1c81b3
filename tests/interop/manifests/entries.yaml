# ServiceEntries of each resolution, and WorkloadEntries.
apiVersion: v1
kind: List
items:
  - apiVersion: networking.istio.io/v1
    kind: ServiceEntry
    metadata: {name: static, labels: {app: ledger}}
    spec:
      hosts: [ledger.example, books.example]
      addresses: [198.51.100.1]
      resolution: STATIC
      subjectAltNames: [spiffe://cluster.local/ns/entries/sa/ledger]
      ports: [{name: http, number: 80, targetPort: 8080, protocol: HTTP}, {name: tls, number: 443, protocol: TLS}]
      endpoints:
        - {address: 192.0.2.10, weight: 3, locality: north/north-a/r1, ports: {http: 9090}, serviceAccount: ledger}
        - {address: "2001:db8::10"}
  - apiVersion: networking.istio.io/v1
    kind: ServiceEntry
    metadata: {name: networks}
    spec:
      hosts: [networks.example]
      addresses: [198.51.100.2]
      resolution: STATIC
      ports: [{name: tcp, number: 80, protocol: TCP}]
      endpoints: [{address: 192.0.2.20, network: far}, {address: 192.0.2.21}]
  - apiVersion: networking.istio.io/v1
    kind: ServiceEntry
    metadata: {name: allocated, annotations: {networking.istio.io/traffic-distribution: PreferClose}}
    spec:
      hosts: [api.example, cdn.example]
      resolution: DNS
      ports: [{name: https, number: 443, protocol: HTTPS}]
  - apiVersion: networking.istio.io/v1
    kind: ServiceEntry
    metadata: {name: named-endpoints, labels: {networking.istio.io/enable-autoallocate-ip: "false"}}
    spec:
      hosts: [mirror.example]
      resolution: DNS
      ports: [{name: grpc, number: 443, protocol: GRPC}]
      endpoints: [{address: east.mirror.example}, {address: west.mirror.example}]
  - apiVersion: networking.istio.io/v1
    kind: ServiceEntry
    metadata: {name: ranges}
    spec:
      hosts: [ranges.example]
      addresses: [203.0.113.0/24, "2001:db8:1::/48", 198.51.100.3/32]
      resolution: NONE
      ports: [{name: tcp, number: 5000, protocol: TCP}]
  - apiVersion: networking.istio.io/v1
    kind: ServiceEntry
    metadata: {name: wildcard}
    spec:
      hosts: ["*.wild.example"]
      resolution: NONE
      ports: [{name: tls, number: 443, protocol: TLS}]
  - apiVersion: networking.istio.io/v1
    kind: ServiceEntry
    metadata: {name: selecting}
    spec:
      hosts: [billing.example]
      addresses: [198.51.100.4]
      resolution: STATIC
      location: MESH_INTERNAL
      workloadSelector: {labels: {app: billing}}
      ports: [{name: http, number: 80, protocol: HTTP}]
  - apiVersion: networking.istio.io/v1
    kind: WorkloadEntry
    metadata: {name: machine, labels: {version: v3}, annotations: {ambient.istio.io/redirection: enabled}}
    spec: {address: 192.0.2.30, labels: {app: billing}, serviceAccount: billing, ports: {http: 7000}, locality: south, weight: 2}
  - apiVersion: networking.istio.io/v1
    kind: WorkloadEntry
    metadata: {name: by-name, labels: {app: billing}}
    spec: {address: machine.example}
  - apiVersion: v1
    kind: Pod
    metadata: {name: billing, labels: {app: billing}}
    spec:
      containers: [{name: app, image: app, ports: [{name: http, containerPort: 8080}]}]
  - apiVersion: v1
    kind: Service
    metadata: {name: billing}
    spec: {selector: {app: billing}, ports: [{name: http, port: 80, targetPort: http}, {name: tcp, port: 81}]}
  - apiVersion: networking.istio.io/v1
    kind: ServiceEntry
    metadata: {name: shadow, namespace: entries-elsewhere}
    spec:
      hosts: [billing.entries.svc.cluster.local]
      addresses: [198.51.100.5]
      resolution: STATIC
      ports: [{name: http, number: 80, protocol: HTTP}]
      endpoints: [{address: 192.0.2.40}]
  - apiVersion: security.istio.io/v1
    kind: AuthorizationPolicy
    metadata: {name: billing}
    spec: {selector: {matchLabels: {app: billing}}, rules: [{from: [{source: {namespaces: [entries]}}]}]}
