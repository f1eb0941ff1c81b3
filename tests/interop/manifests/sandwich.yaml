# A waypoint behind a node proxy, what binds to it, and what fails to.
# An API server drops the Gateway's status, which must then be written through its status subresource.
apiVersion: v1
kind: Namespace
metadata:
  name: waypoints
  labels: {istio.io/dataplane-mode: ambient, istio.io/use-waypoint: gate}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: sandwich
  annotations: {ambient.istio.io/waypoint-inbound-binding: PROXY/15088}
spec: {controllerName: example.com/sandwich}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: gate
  namespace: waypoints
  labels: {istio.io/waypoint-for: all}
spec:
  gatewayClassName: sandwich
  listeners:
    - {name: mesh, port: 15008, protocol: HBONE}
status:
  addresses:
    - {type: Hostname, value: gate.waypoints.svc.cluster.local}
---
apiVersion: v1
kind: Pod
metadata:
  name: gate
  namespace: waypoints
  labels: {app: gate, gateway.networking.k8s.io/gateway-name: gate}
spec:
  serviceAccountName: gate
  containers: [{name: gate, image: gate}]
---
apiVersion: v1
kind: Service
metadata:
  name: gate
  namespace: waypoints
  labels: {gateway.istio.io/managed: istio.io-mesh-controller}
spec:
  selector: {app: gate}
  ports: [{name: mesh, port: 15008}]
---
apiVersion: v1
kind: Pod
metadata:
  name: orders
  namespace: waypoints
  labels: {app: orders}
spec:
  containers: [{name: orders, image: orders}]
---
apiVersion: v1
kind: Service
metadata:
  name: orders
  namespace: waypoints
  labels: {istio.io/ingress-use-waypoint: "true"}
spec:
  selector: {app: orders}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Service
metadata:
  name: orders-direct
  namespace: waypoints
  labels: {istio.io/use-waypoint: none}
spec:
  selector: {app: orders}
  ports: [{port: 9090}]
---
apiVersion: v1
kind: Service
metadata:
  name: orders-lost
  namespace: waypoints
  labels: {istio.io/use-waypoint: absent}
spec:
  selector: {app: orders}
  ports: [{port: 7070}]
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: partners, namespace: waypoints}
spec:
  hosts: ["*.partners.example.com"]
  resolution: DYNAMIC_DNS
  ports:
    - {name: http, number: 80, protocol: HTTP}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: read-only, namespace: waypoints}
spec:
  targetRefs:
    - {kind: Service, group: "", name: orders}
  rules:
    - to: [{operation: {methods: [GET]}}]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: trial
  namespace: waypoints
  annotations: {istio.io/dry-run: "true"}
spec:
  action: DENY
  rules:
    - to: [{operation: {ports: ["9090"]}}]
