# A Service with no selector, whose members come from EndpointSlices.
apiVersion: v1
kind: Service
metadata: {name: database}
spec:
  ports: [{name: sql, port: 5432}, {name: metrics, port: 9187}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: database-four, labels: {kubernetes.io/service-name: database}}
addressType: IPv4
ports: [{name: sql, port: 15432}, {name: unused, port: 1}]
endpoints:
  - {addresses: [192.0.2.1]}
  - {addresses: [192.0.2.2], conditions: {ready: false}}
  - {addresses: [192.0.2.1]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: database-six, labels: {kubernetes.io/service-name: database}}
addressType: IPv6
ports: [{name: sql, port: 5432}, {name: metrics, port: 9187}]
endpoints: [{addresses: ["2001:db8::1"], zone: north-a}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: orphan, labels: {kubernetes.io/service-name: missing}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.9]}]
