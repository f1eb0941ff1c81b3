#!/usr/bin/env bash
# Part of kube-lab. One bridge in the control host joins all hosts. Nothing leads out of it but a link.

# The first argument of these is a family, 4 or 6. Host 0 is the control plane.
pick() { if (($1 == 4)); then echo "$2"; else echo "$3"; fi; }
host_ip() { pick "$1" "10.$SUBNET.0.$((10 + $2))" "fd00:$SUBNET::$((10 + $2))"; }
host_cidr() { echo "$(host_ip "$@")/$(pick "$1" 24 64)"; }
service_cidr() { pick "$1" "10.$SUBNET.96.0/20" "fd00:$SUBNET:96::/112"; }
pod_subnet() { echo "${POD_SUBNET:-$SUBNET}"; }
cluster_cidr() { pick "$1" "10.$(pod_subnet).128.0/17" "fd00:$(pod_subnet):128::/48"; }
pod_cidr() { pick "$1" "10.$(pod_subnet).$((128 + $2)).0/24" "fd00:$(pod_subnet):128:$2::/64"; }
default_cidr() { pick "$1" 0.0.0.0/0 ::/0; }

api_ip() { host_ip 4 0; }
dns_ip() { echo "10.$SUBNET.96.10"; }

# both FUNCTION ARG...: its value for every family in use, joined by commas.
both() {
    local family
    for family in "${FAMILIES[@]}"; do "$1" "$family" "${@:2}"; done | paste -sd,
}

# address_and_routes FAMILY HOST LINK: as input for ip -batch.
address_and_routes() {
    local other
    echo "addr add $(host_cidr "$1" "$2") dev $3"
    for other in $(seq "$NODES"); do
        (($2 == other)) || echo "route add $(pod_cidr "$1" "$other") via $(host_ip "$1" "$other")"
    done
}

connect_control() {
    local family
    on control ip link add br0 address 02:00:00:00:00:10 up type bridge
    on control sysctl -eqw net.bridge.bridge-nf-call-ip{,6}tables=0
    for family in "${FAMILIES[@]}"; do
        {
            address_and_routes "$family" 0 br0
            # Webhook calls use node1's kube-proxy; anything to be forwarded is refused.
            ((NODES == 0)) || echo "route add $(service_cidr "$family") via $(host_ip "$family" 1)"
            echo "rule add iif br0 unreachable"
        } | on control ip "-$family" -batch -
    done
}

# The hardware address is fixed, so that neighbours find a node that has rebooted.
connect_node() {
    local family node=node$1
    on control ip link delete "$node" 2>/dev/null || true # The kernel may not have reaped the last boot's yet.
    nsenter -t "$(need_pid control)" -n ip link add "$node" up master br0 type veth \
        peer name eth0 address "02:00:00:00:00:1$1" netns "$(need_pid "$node")"
    on "$node" ip link set eth0 up
    for family in "${FAMILIES[@]}"; do
        {
            address_and_routes "$family" "$1" eth0
            echo "route add default via $(host_ip "$family" 0)"
        } | on "$node" ip "-$family" -batch -
    done
}

describe_ranges() { echo "$(api_ip) $(cluster_cidr 4)"; }

# route_over_link flat|hosts RANGES: RANGES describes the other cluster. The link carries only IPv4.
route_over_link() {
    local peer=${2% *} range ranges
    ranges=("${peer%.*}.0/24")
    [[ $1 == hosts ]] || ranges+=("${2#* }")
    on control ip link set link0 up
    for range in "${ranges[@]}"; do
        on control ip route add "$range" via "$peer" dev link0 onlink src "$(api_ip)"
        on control ip rule add to "$range" lookup main priority 100
    done
    [[ $1 == flat ]] || on control nft -f - <<EOF
table ip link {
    chain out {
        type nat hook postrouting priority srcnat
        oifname link0 ip saddr $(cluster_cidr 4) snat to $(api_ip)
    }
}
EOF
}
