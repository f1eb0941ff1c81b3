#!/usr/bin/env bash
# Part of kube-lab. Certificates, and Kubernetes' own programs. README.md has the reason for each unusual setting.

kubectl() (cmd_run kubectl "$@")

new_cert() {
    openssl req -x509 -days 365 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
        -keyout "$PKI/$1.key" -out "$PKI/$1.crt" -subj "$2" "${@:3}" 2>>"$PKI/log"
}

# identity FILE SUBJECT [NAMES]: a certificate, its key, and a kubeconfig that uses them.
identity() {
    new_cert "$1" "$2" -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -addext basicConstraints=CA:FALSE \
        -addext extendedKeyUsage=serverAuth,clientAuth ${3:+-addext "subjectAltName=$3"}
    cat >"$PKI/$1.conf" <<EOF
apiVersion: v1
kind: Config
clusters: [{name: $NAME, cluster: {server: "https://$(api_ip):6443", certificate-authority: ca.crt}}]
users: [{name: $1, user: {client-certificate: $1.crt, client-key: $1.key}}]
contexts: [{name: $NAME, context: {cluster: $NAME, user: $1}}]
current-context: $NAME
EOF
}

start_apiserver() {
    mkdir -m 700 "$PKI"
    new_cert ca "/CN=kube-lab $NAME" -addext keyUsage=keyCertSign
    openssl genrsa -out "$PKI/sa.key" 2048
    identity admin /O=system:masters/CN=admin
    identity apiserver /O=system:masters/CN=kube-apiserver \
        "IP:$(api_ip),IP:10.$SUBNET.96.1$(printf ,DNS:kubernetes%s '' .default{,.svc,.svc.cluster.local})"
    local part
    for part in controller-manager scheduler proxy; do identity "$part" "/CN=system:kube-$part"; done
    daemon control etcd --data-dir=/var/lib/etcd --unsafe-no-fsync --logger=zap \
        --{listen,advertise}-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380
    daemon control kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
        --advertise-address="$(api_ip)" --service-cluster-ip-range="$(both service_cidr)" \
        --{tls-cert-file,kubelet-client-certificate}="$PKI/apiserver.crt" \
        --{tls-private-key-file,kubelet-client-key}="$PKI/apiserver.key" \
        --{client-ca-file,kubelet-certificate-authority}="$PKI/ca.crt" \
        --service-account-{key,signing-key}-file="$PKI/sa.key" \
        --service-account-issuer=https://kubernetes.default.svc.cluster.local \
        --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
        --allow-privileged --kubelet-preferred-address-types=InternalIP --feature-gates=WatchList=false
}

await_apiserver() { await "the API server" kubectl get --raw /readyz; }

start_controllers() {
    daemon control kube-controller-manager --kubeconfig="$PKI/controller-manager.conf" \
        --leader-elect=false --secure-port=0 --use-service-account-credentials \
        --service-account-private-key-file="$PKI/sa.key" --root-ca-file="$PKI/ca.crt" \
        --cluster-signing-cert-file="$PKI/ca.crt" --cluster-signing-key-file="$PKI/ca.key" \
        --flex-volume-plugin-dir=/var/lib/flexvolume --kube-api-qps=200 --kube-api-burst=400
    await "the controllers" kubectl get serviceaccount default
}

await_runtime() { await "containerd on $1" on "$1" test -S /run/containerd/containerd.sock; }

start_runtime() {
    local node=node$1
    on "$node" cp "$UNPACKED"/usr/lib/cni/{loopback,ptp,host-local,portmap} /opt/cni/bin
    jq -n --arg pods "$(both pod_cidr "$1")" --arg routes "$(both default_cidr)" '
        {cniVersion: "1.0.0", name: "lab", plugins: [
            {type: "ptp", ipam: {type: "host-local", ranges: ($pods / "," | map([{subnet: .}])),
                                 routes: ($routes / "," | map({dst: .}))}},
            {type: "portmap", capabilities: {portMappings: true}}]}' |
        on "$node" tee /etc/cni/net.d/10-lab.conflist >/dev/null
    cat >"$STATE/$node/containerd.toml" <<EOF
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
EOF
    daemon "$node" containerd --config="$STATE/$node/containerd.toml"
    await_runtime "$node"
}

start_kubelet() {
    local node=node$1
    identity "$node" "/O=system:nodes/CN=system:node:$node" "DNS:$node,IP:$(host_ip 4 "$1")"
    jq -n --arg name "$node" --arg pods "$(both pod_cidr "$1")" '{apiVersion: "v1", kind: "Node",
        metadata: {name: $name}, spec: ($pods / "," | {podCIDR: .[0], podCIDRs: .})}' |
        kubectl create --validate=false -f - >/dev/null
    on "$node" mkdir -p /etc/kubernetes/manifests
    cat >"$STATE/$node/kubelet.yaml" <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $PKI/ca.crt}}
tlsCertFile: $PKI/$node.crt
tlsPrivateKeyFile: $PKI/$node.key
clusterDomain: cluster.local
clusterDNS: [$(dns_ip)]
resolvConf: ""
staticPodPath: /etc/kubernetes/manifests
volumePluginDir: /var/lib/flexvolume
oomScoreAdj: 0
failSwapOn: false
failCgroupV1: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
EOF
    daemon "$node" kubelet --config="$STATE/$node/kubelet.yaml" --kubeconfig="$PKI/$node.conf" \
        --node-ip="$(both host_ip "$1")"
}

start_kube_proxy() {
    daemon "$1" kube-proxy --kubeconfig="$PKI/proxy.conf" --proxy-mode="$PROXY_MODE" \
        --cluster-cidr="$(both cluster_cidr)" --conntrack-max-per-core=0 --oom-score-adj=0
}

start_dns() {
    kubectl -n kube-system create --validate=false -f - >/dev/null <<EOF
{apiVersion: v1, kind: ServiceAccount, metadata: {name: coredns}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: coredns},
 roleRef: {kind: ClusterRole, name: view},
 subjects: [{kind: ServiceAccount, name: coredns, namespace: kube-system}]}
---
{apiVersion: v1, kind: Service, metadata: {name: kube-dns}, spec: {clusterIP: $(dns_ip),
 selector: {k8s-app: kube-dns}, ports: [{name: dns, port: 53, protocol: UDP}, {name: tcp, port: 53}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: coredns}, spec: {
 selector: {matchLabels: {k8s-app: kube-dns}}, template: {metadata: {labels: {k8s-app: kube-dns}},
 spec: {serviceAccountName: coredns, nodeName: node1, containers: [{name: coredns, image: "localhost/coredns:lab",
 readinessProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 1, timeoutSeconds: 10}}]}}}}
EOF
}

await_dns() {
    local i
    for i in $(seq "$NODES"); do
        await "DNS on node$i" on "node$i" timeout 1 busybox nslookup -type=a \
            kubernetes.default.svc.cluster.local "$(dns_ip)"
    done
}

start_nodes() {
    local i
    daemon control kube-scheduler --kubeconfig="$PKI/scheduler.conf" --leader-elect=false --secure-port=0
    for i in $(seq "$NODES"); do
        start_kubelet "$i"
        start_kube_proxy "node$i"
    done
    await "the nodes" kubectl wait --for=condition=Ready node --all --timeout=10s
    start_dns
    await_dns
}
