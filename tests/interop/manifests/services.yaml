# Kinds of Service, their ports, locality, and the states of their pods.
apiVersion: v1
kind: Namespace
metadata:
  name: services
  annotations: {networking.istio.io/traffic-distribution: PreferClose}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: node2
      labels: {topology.kubernetes.io/region: south, topology.kubernetes.io/zone: south-b, topology.istio.io/subzone: r7}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: dual
      labels: {app: web, app.kubernetes.io/name: site, version: v2}
      annotations: {ambient.istio.io/redirection: enabled}
    spec:
      nodeName: node2
      serviceAccountName: web
      initContainers: [{name: helper, image: app, restartPolicy: Always, ports: [{name: admin, containerPort: 9901}]}]
      containers: [{name: app, image: app, ports: [{name: http, containerPort: 8080}]}]
    status:
      phase: Running
      podIP: 10.98.0.1
      podIPs: [{ip: 10.98.0.1}, {ip: "fd98::1"}]
      conditions: [{type: Ready, status: "True"}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: unready
      labels: {app: web, service.istio.io/workload-name: renamed, service.istio.io/canonical-revision: r1}
      annotations: {ambient.istio.io/redirection: pending}
    spec: {nodeName: node1, containers: [{name: app, image: app}]}
    status: {phase: Running, podIP: 10.98.0.2, conditions: [{type: Ready, status: "False"}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: finished, labels: {app: web}}
    spec: {nodeName: node1, containers: [{name: app, image: app}]}
    status: {phase: Succeeded, podIP: 10.98.0.3}
  - apiVersion: v1
    kind: Pod
    metadata: {name: on-the-node, labels: {app: web, networking.istio.io/tunnel: http}}
    spec: {nodeName: node1, hostNetwork: true, containers: [{name: app, image: app}]}
    status: {phase: Running, podIP: 10.98.0.4, conditions: [{type: Ready, status: "True"}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: ports}
    spec:
      selector: {app: web}
      ports:
        - {name: http, port: 80, targetPort: http}
        - {name: grpc-admin, port: 81, targetPort: admin}
        - {name: plain, port: 82, appProtocol: kubernetes.io/h2c}
        - {name: https, port: 443, targetPort: 8443}
        - {name: logs, port: 514, protocol: UDP}
  - apiVersion: v1
    kind: Service
    metadata: {name: tcp-and-udp}
    spec:
      selector: {app: web}
      ports: [{name: tcp, port: 53, targetPort: 5353}, {name: udp, port: 53, targetPort: 5454, protocol: UDP}]
  - apiVersion: v1
    kind: Service
    metadata: {name: headless}
    spec: {selector: {app: web}, clusterIP: None, publishNotReadyAddresses: true, ports: [{port: 80}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: dual}
    spec: {selector: {app: web}, ipFamilyPolicy: RequireDualStack, type: NodePort, ports: [{port: 80}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: six}
    spec: {selector: {app: web}, ipFamilies: [IPv6], trafficDistribution: PreferSameNode, ports: [{port: 80}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: local}
    spec: {selector: {app: web}, internalTrafficPolicy: Local, ports: [{port: 80}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: sticky}
    spec: {selector: {app: web}, sessionAffinity: ClientIP, ports: [{port: 80}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: alias}
    spec: {type: ExternalName, externalName: web.example}
