# ServiceEntries of each resolution, and WorkloadEntries.
apiVersion: v1
kind: Namespace
metadata:
  name: entries
  labels: {istio.io/dataplane-mode: ambient}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata:
  name: billing
  namespace: entries
  labels: {app: billing}
  annotations: {networking.istio.io/traffic-distribution: PreferClose}
spec:
  hosts: [billing.example.com]
  addresses: [198.51.100.1, "2001:db8::1"]
  location: MESH_INTERNAL
  resolution: STATIC
  subjectAltNames: [spiffe://cluster.local/ns/entries/sa/billing-next]
  ports:
    - {name: http, number: 80, targetPort: 8080, protocol: HTTP}
  endpoints:
    - {address: 192.0.2.31, locality: north/north-a, weight: 3, serviceAccount: billing}
    - {address: 192.0.2.32, locality: north/north-b/rack-2, ports: {http: 8081}}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: maps, namespace: entries}
spec:
  hosts: [maps.example.com, tiles.example.com]
  resolution: DNS
  ports:
    - {name: https, number: 443, protocol: TLS}
---
apiVersion: networking.istio.io/v1beta1
kind: ServiceEntry
metadata: {name: mail, namespace: entries}
spec:
  hosts: [mail.example.com]
  resolution: DNS_ROUND_ROBIN
  ports:
    - {name: smtp, number: 25, protocol: TCP}
  endpoints:
    - address: relay.example.net
---
apiVersion: networking.istio.io/v1alpha3
kind: ServiceEntry
metadata: {name: storage, namespace: entries}
spec:
  hosts: ["*.storage.example.com"]
  addresses: [203.0.113.77/24]
  resolution: NONE
  ports:
    - {name: https, number: 443, protocol: HTTPS}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: stock, namespace: entries}
spec:
  hosts: [stock.example.com]
  resolution: STATIC
  workloadSelector:
    labels: {app: stock}
  ports:
    - {name: grpc, number: 50051, protocol: GRPC}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: stock-vm, namespace: entries}
spec:
  address: 192.0.2.41
  labels: {app: stock, version: v1, networking.istio.io/tunnel: http}
  serviceAccount: stock
  locality: south/south-a
  weight: 2
  ports: {grpc: 50052}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata:
  name: stock-hosted
  namespace: entries
  labels: {app: stock}
spec:
  address: stock.example.net
---
apiVersion: v1
kind: Pod
metadata:
  name: stock
  namespace: entries
  labels: {app: stock}
spec:
  containers:
    - name: stock
      image: stock
      ports: [{name: grpc, containerPort: 9000}]
---
apiVersion: v1
kind: Service
metadata: {name: stock, namespace: entries}
spec:
  selector: {app: stock}
  ports: [{name: grpc, port: 50051, targetPort: 9000}]
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: stock, namespace: entries}
spec:
  selector:
    matchLabels: {app: stock}
  mtls: {mode: STRICT}
