# The label puts every pod of the namespace in the mesh. Nothing else here is written for it.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    istio.io/dataplane-mode: ambient
---
apiVersion: v1
kind: Service
metadata: {name: payments, namespace: shop}
spec:
  selector: {app: payments}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: payments, namespace: shop}
---
apiVersion: v1
kind: Pod
metadata:
  name: payments
  namespace: shop
  labels: {app: payments}
spec:
  serviceAccountName: payments
  nodeName: node2
  containers:
    - {name: payments, image: shop.example/payments}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: checkout, namespace: shop}
---
apiVersion: v1
kind: Pod
metadata:
  name: checkout
  namespace: shop
  labels: {app: checkout}
spec:
  serviceAccountName: checkout
  nodeName: node1
  containers:
    - {name: checkout, image: shop.example/checkout}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: adverts, namespace: shop}
---
apiVersion: v1
kind: Pod
metadata:
  name: adverts
  namespace: shop
  labels: {app: adverts}
spec:
  serviceAccountName: adverts
  nodeName: node1
  containers:
    - {name: adverts, image: shop.example/adverts}
---
# This one opts out, so it has no identity and its traffic is not encrypted.
apiVersion: v1
kind: Pod
metadata:
  name: old-till
  namespace: shop
  labels:
    app: old-till
    istio.io/dataplane-mode: none
spec:
  nodeName: node1
  containers:
    - {name: old-till, image: shop.example/old-till}
