# Exceptions for ports under a STRICT mesh, which istiod does not convert as they are written.
apiVersion: v1
kind: Pod
metadata: {name: one-strict-port, labels: {app: one-strict-port}}
spec:
  containers: [{name: app, image: app}]
---
apiVersion: v1
kind: Pod
metadata: {name: disabled-port, labels: {app: disabled-port}}
spec:
  containers: [{name: app, image: app}]
---
apiVersion: v1
kind: Pod
metadata: {name: open-port, namespace: unset, labels: {app: open-port}}
spec:
  containers: [{name: app, image: app}]
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: default, namespace: istio-system}
spec: {mtls: {mode: STRICT}}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: one-strict-port}
spec: {selector: {matchLabels: {app: one-strict-port}}, mtls: {mode: PERMISSIVE}, portLevelMtls: {"80": {mode: STRICT}}}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: disabled-port}
spec: {selector: {matchLabels: {app: disabled-port}}, portLevelMtls: {"80": {mode: DISABLE}}}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: default, namespace: unset}
spec: {mtls: {mode: UNSET}}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: open-port, namespace: unset}
spec: {selector: {matchLabels: {app: open-port}}, portLevelMtls: {"80": {mode: PERMISSIVE}}}
