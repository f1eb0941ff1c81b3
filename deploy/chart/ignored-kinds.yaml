# Istio's kinds that Lateen does not act on, by group. The control plane only reports their objects.
extensions.istio.io: [trafficextensions, wasmplugins]
networking.istio.io: [destinationrules, envoyfilters, gateways, proxyconfigs, sidecars, virtualservices, workloadgroups]
security.istio.io: [requestauthentications]
telemetry.istio.io: [telemetries]
