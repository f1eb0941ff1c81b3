#!/usr/bin/env bash
# Part of kube-lab. Images are packed from files of this machine and imported, so no registry is needed.

# A one-layer Docker archive is just three files in a tar.
cmd_image() (
    (($# >= 4)) || die "usage: kube-lab image TAG DIR OUT.tar CMD..."
    tmp=$(mktemp -d)
    trap 'rm -rf "$tmp"' EXIT
    tar -C "$2" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf "$tmp/layer.tar" .
    jq -n --arg id "sha256:$(openssl sha256 -r <"$tmp/layer.tar" | cut -d' ' -f1)" \
        --arg arch "$(dpkg --print-architecture)" --args '{os: "linux", architecture: $arch,
        config: {Cmd: $ARGS.positional, Env: ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"]},
        rootfs: {type: "layers", diff_ids: [$id]}}' -- "${@:4}" >"$tmp/config.json"
    jq -n --arg tag "$1" '[{Config: "config.json", RepoTags: [$tag], Layers: ["layer.tar"]}]' >"$tmp/manifest.json"
    tar -C "$tmp" -cf - manifest.json config.json layer.tar >"$3"
)

cmd_load() {
    [[ -f ${1-} ]] || die "usage: kube-lab load IMAGE.tar"
    local dir
    need_pid control >/dev/null
    for dir in "$STATE"/node*; do on "${dir##*/}" ctr -n k8s.io images import - <"$1"; done
}

# base_image NAME PROGRAM ARG...: pack a program and its libraries, and load the image.
base_image() {
    local root=$STATE/images/$1 library
    install -D "$2" "$root/bin/${2##*/}"
    for library in $(ldd "$2" 2>/dev/null | grep -o '/[^ ]*'); do install -D "$library" "$root$library"; done
    cmd_image "localhost/$1:lab" "$root" "$root.tar" "/bin/${2##*/}" "${@:3}"
    cmd_load "$root.tar" >/dev/null
    rm -r "$root" "$root.tar"
}

load_base_images() {
    local root=$STATE/images busybox applet
    busybox=$(PATH=$LAB_PATH command -v busybox)
    mkdir -p "$root"/{coredns,busybox/{bin,tmp}}
    chmod 1777 "$root/busybox/tmp"
    for applet in $("$busybox" --list | grep -vx busybox); do ln -s busybox "$root/busybox/bin/$applet"; done
    # CoreDNS answers for the cluster and says NXDOMAIN to the rest; it forwards nothing.
    cat >"$root/coredns/Corefile" <<EOF
cluster.local in-addr.arpa ip6.arpa {
    errors
    ready
    kubernetes {
        pods insecure
    }
}
. {
    template ANY ANY {
        rcode NXDOMAIN
    }
}
EOF
    base_image pause /usr/bin/catatonit -P
    base_image busybox "$busybox" sh
    base_image coredns "$TOOLS/bin/coredns" -conf /Corefile
}
