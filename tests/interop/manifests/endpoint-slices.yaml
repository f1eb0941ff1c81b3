# Services whose members come from EndpointSlices, and the kinds of Service that differ on the wire.
apiVersion: v1
kind: Namespace
metadata:
  name: slices
  labels: {istio.io/dataplane-mode: ambient}
---
apiVersion: v1
kind: Service
metadata: {name: ledger, namespace: slices}
spec:
  ports:
    - {name: sql, port: 5432}
    - {name: metrics, port: 9187}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: ledger-1
  namespace: slices
  labels: {kubernetes.io/service-name: ledger}
addressType: IPv4
ports:
  - {name: sql, port: 6432}
  - {name: metrics, port: 9187}
endpoints:
  - addresses: [192.0.2.10]
  - addresses: [192.0.2.11]
    conditions: {ready: false}
---
apiVersion: v1
kind: Service
metadata: {name: archive, namespace: slices}
spec:
  clusterIP: None
  ports: [{port: 873}]
---
apiVersion: v1
kind: Endpoints
metadata: {name: archive, namespace: slices}
subsets:
  - addresses: [{ip: 192.0.2.20}]
    ports: [{port: 873}]
---
apiVersion: v1
kind: Pod
metadata:
  name: cache
  namespace: slices
  labels: {app: cache}
spec:
  containers:
    - name: cache
      image: cache
      ports: [{name: resp, containerPort: 6380}]
---
apiVersion: v1
kind: Service
metadata: {name: cache, namespace: slices}
spec:
  selector: {app: cache}
  trafficDistribution: PreferClose
  publishNotReadyAddresses: true
  sessionAffinity: ClientIP
  ipFamilyPolicy: PreferDualStack
  ports:
    - {name: redis, port: 6379, targetPort: resp}
    - {name: http-admin, port: 80, targetPort: absent}
---
apiVersion: v1
kind: Service
metadata: {name: cache-local, namespace: slices}
spec:
  selector: {app: cache}
  internalTrafficPolicy: Local
  ports: [{port: 6379, targetPort: 6380}]
---
apiVersion: v1
kind: Service
metadata: {name: elsewhere, namespace: slices}
spec: {type: ExternalName, externalName: cache.example.com}
