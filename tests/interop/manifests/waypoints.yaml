# Bindings to waypoints, good and bad. Each status is what the controller that deploys a waypoint would write.
apiVersion: v1
kind: Namespace
metadata:
  name: waypoints
  labels: {istio.io/use-waypoint: usual}
---
apiVersion: v1
kind: List
items:
  - apiVersion: gateway.networking.k8s.io/v1
    kind: Gateway
    metadata: {name: usual}
    spec:
      gatewayClassName: istio-waypoint
      listeners: [{name: mesh, port: 15008, protocol: HBONE}]
    status: {addresses: [{type: IPAddress, value: 10.97.0.1}, {type: Hostname, value: usual.waypoints.svc.cluster.local}]}
  - apiVersion: gateway.networking.k8s.io/v1
    kind: Gateway
    metadata: {name: for-all, labels: {istio.io/waypoint-for: all}}
    spec:
      gatewayClassName: istio-waypoint
      listeners: [{name: mesh, port: 15008, protocol: HBONE}]
    status: {addresses: [{type: IPAddress, value: 10.97.0.2}]}
  - apiVersion: gateway.networking.k8s.io/v1
    kind: Gateway
    metadata: {name: sandwich, annotations: {ambient.istio.io/waypoint-inbound-binding: PROXY/15088}}
    spec:
      gatewayClassName: istio-waypoint
      listeners: [{name: mesh, port: 15008, protocol: HBONE}]
    status: {addresses: [{type: IPAddress, value: 10.97.0.3}]}
  - apiVersion: gateway.networking.k8s.io/v1
    kind: Gateway
    metadata: {name: unready}
    spec:
      gatewayClassName: istio-waypoint
      listeners: [{name: mesh, port: 15008, protocol: HBONE}]
  - apiVersion: gateway.networking.k8s.io/v1
    kind: Gateway
    metadata: {name: shared, namespace: gateways}
    spec:
      gatewayClassName: istio-waypoint
      listeners: [{name: mesh, port: 15008, protocol: HBONE, allowedRoutes: {namespaces: {from: All}}}]
    status: {addresses: [{type: IPAddress, value: 10.97.0.4}]}
  - apiVersion: gateway.networking.k8s.io/v1
    kind: Gateway
    metadata: {name: private, namespace: gateways}
    spec:
      gatewayClassName: istio-waypoint
      listeners: [{name: mesh, port: 15008, protocol: HBONE}]
    status: {addresses: [{type: IPAddress, value: 10.97.0.5}]}
  - {apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]},
     metadata: {name: by-namespace, labels: {istio.io/ingress-use-waypoint: "true"}}}
  - {apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]},
     metadata: {name: by-label, labels: {istio.io/use-waypoint: for-all}}}
  - {apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]},
     metadata: {name: opted-out, labels: {istio.io/use-waypoint: none}}}
  - {apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]},
     metadata: {name: to-unready, labels: {istio.io/use-waypoint: unready}}}
  - {apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]},
     metadata: {name: to-missing, labels: {istio.io/use-waypoint: missing}}}
  - {apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]},
     metadata: {name: to-shared, labels: {istio.io/use-waypoint: shared, istio.io/use-waypoint-namespace: gateways}}}
  - {apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]},
     metadata: {name: to-private, labels: {istio.io/use-waypoint: private, istio.io/use-waypoint-namespace: gateways}}}
  - {apiVersion: v1, kind: Pod, spec: {containers: [{name: app, image: app}]},
     metadata: {name: by-namespace}}
  - {apiVersion: v1, kind: Pod, spec: {containers: [{name: app, image: app}]},
     metadata: {name: by-label, labels: {istio.io/use-waypoint: for-all}}}
  - {apiVersion: v1, kind: Pod, spec: {containers: [{name: app, image: app}]},
     metadata: {name: instance, labels: {gateway.networking.k8s.io/gateway-name: sandwich}}}
  - apiVersion: networking.istio.io/v1
    kind: ServiceEntry
    metadata: {name: egress}
    spec: {hosts: [egress.example], resolution: DNS, ports: [{name: http, number: 80, protocol: HTTP}]}
  - apiVersion: networking.istio.io/v1
    kind: WorkloadEntry
    metadata: {name: machine, labels: {istio.io/use-waypoint: for-all}}
    spec: {address: 192.0.2.50}
  - apiVersion: security.istio.io/v1
    kind: AuthorizationPolicy
    metadata: {name: for-the-waypoint}
    spec:
      targetRefs: [{group: "", kind: Service, name: by-label}]
      rules: [{to: [{operation: {methods: [GET]}}]}]
