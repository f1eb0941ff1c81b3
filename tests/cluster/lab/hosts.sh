#!/usr/bin/env bash
# Part of kube-lab. The control plane and every node are hosts, each with a full set of namespaces.

start_time() { awk '$3 != "Z" {print $22}' "/proc/$1/stat" 2>/dev/null; }

# Print the pid of a host's init. The start time guards against a reused pid.
pid_of() {
    local pid born
    [[ -f $STATE/$1/pid ]] && read -r pid born <"$STATE/$1/pid" && [[ $(start_time "$pid") == "$born" ]] && echo "$pid"
}
need_pid() { pid_of "$1" || die "$1 is not running in cluster $NAME"; }

# Print, for every v1 hierarchy, the cluster's cgroup: a child of the caller's own.
cgroup_dirs() {
    local kinds path
    while IFS=: read -r _ kinds path; do
        [[ -z $kinds ]] || echo "/sys/fs/cgroup/${kinds#name=}${path%/}/kube-lab-$NAME"
    done </proc/self/cgroup
}

make_cgroups() {
    local top dir
    while read -r top; do
        for dir in "$top" "$top/$1"; do
            [[ ! -d $dir ]] || continue
            mkdir "$dir"
            [[ ! -f $dir/cpuset.cpus ]] || cp "${dir%/*}"/cpuset.{cpus,mems} "$dir"
        done
    done <"$STATE/cgroups"
}

join_cgroups() {
    local top
    while read -r top; do echo "$BASHPID" >"$top/$1/cgroup.procs"; done <"$STATE/cgroups"
}

# remove_cgroups [HOST]: they can go only once their last process has.
remove_cgroups() {
    local top
    [[ -f $STATE/cgroups ]] || return 0
    while read -r top; do
        [[ ! -d $top/${1-} ]] || await "$top/${1-} to empty" find "$top/${1-}" -depth -type d -delete
    done <"$STATE/cgroups"
}

# enter HOST CMD...: become CMD inside a host, with a clean environment.
enter() {
    local pid
    pid=$(need_pid "$1") || exit
    join_cgroups "$1"
    exec nsenter -t "$pid" -m -u -i -n -p -C env -i PATH="$LAB_PATH" HOME=/root TERM="${TERM:-dumb}" "${@:2}"
}
on() (enter "$@")

# daemon HOST PROGRAM ARG...: start it as a child of the host's init, and remember how.
daemon() {
    printf 'echo $$ >/run/%q.pid\nexec %s\n' "$2" "$(printf '%q ' "${@:2}")" >"$STATE/$1/daemons/$2"
    start_daemon "$1" "$2"
}

need_daemon() { [[ -f $STATE/$1/daemons/$2 ]] || die "$1 of cluster $NAME has no program $2"; }

start_daemon() {
    need_daemon "$@"
    ! on "$1" test -e "/run/$2.pid" || die "$2 was not stopped on $1"
    on "$1" setsid -f bash "$STATE/$1/daemons/$2" </dev/null &>>"$STATE/$1/log/$2.log"
}

# SIGKILL, because an API server that is asked to stop keeps its watches for a minute.
stop_daemon() {
    need_daemon "$@"
    local pid
    pid=$(on "$1" cat "/run/$2.pid" 2>/dev/null) || return 0
    on "$1" kill -KILL "$pid" || true
    await "$2 to stop" on "$1" test ! -e "/proc/$pid"
    on "$1" rm "/run/$2.pid"
}

# Runs inside a new host: give it its own view of the file system. All but /run outlasts a reboot.
private_mounts() {
    local dir=$1 d type target options
    mount -n -t tmpfs -o mode=755 tmpfs /run
    mkdir /run/netns
    for d in etc opt; do
        mkdir -p "$dir/$d" "$dir/tmp/$d"
        mount -t overlay overlay -o "lowerdir=/$d,upperdir=$dir/$d,workdir=$dir/tmp/$d" "/$d"
    done
    for d in var/lib var/log; do
        mkdir -p "$dir/$d"
        mount --bind "$dir/$d" "/$d"
    done
    if [[ ! -f $dir/etc/machine-id ]]; then
        rm -rf /etc/{hosts,resolv.conf,machine-id,cni} /opt/cni
        mkdir -p /etc/cni/net.d /opt/cni/bin
        echo "127.0.0.1 localhost" >/etc/hosts
        echo "nameserver 127.0.0.1" >/etc/resolv.conf
        openssl rand -hex 16 >/etc/machine-id
    fi
    # A fresh /sys shows this host's links, and its cgroups as the root.
    findmnt -rn -t cgroup -o FSTYPE,TARGET,FS-OPTIONS >/run/cgroup-mounts || true
    umount -l /sys
    mount -t sysfs sysfs /sys
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    while read -r type target options; do
        mkdir -p "$target"
        mount -t "$type" -o "${options/,release_agent=*,/,}" cgroup "$target"
    done </run/cgroup-mounts
    # The kubelet rewrites these machine-wide settings unless they look right already. It sees a reboot by the last.
    for d in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 \
        "kernel/random/boot_id=$(</proc/sys/kernel/random/uuid)"; do
        target=$(mktemp /run/sysctl.XXXXXX)
        echo "${d#*=}" >"$target"
        mount --bind "$target" "/proc/sys/${d%=*}"
    done
    mount --make-rshared /
}

boot_host() {
    local host=$1 pid
    mkdir -p "$STATE/$host"/{log,daemons}
    make_cgroups "$host"
    (join_cgroups "$host" && cd / && exec setsid unshare -muinpC --fork --mount-proc catatonit -P) \
        </dev/null &>"$STATE/$host/log/init.log" &
    await "$host to start" pgrep -P $! -x catatonit
    pid=$(pgrep -P $!)
    echo "$pid $(start_time "$pid")" >"$STATE/$host/pid"
    on "$host" bash -euc "$(declare -f private_mounts); private_mounts \"\$1\"" - "$STATE/$host"
    on "$host" sysctl -qw kernel.hostname="$host" net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
        net.ipv6.conf.{all,default}.accept_dad=0
    on "$host" ip link set lo up
}

# Killing a host's init ends all its processes; its mounts and links go with them.
kill_host() {
    local pid
    if pid=$(pid_of "$1"); then kill -KILL "$pid"; fi
}

stop_host() {
    kill_host "$1"
    remove_cgroups "$1"
}

stop_hosts() {
    local dir
    for dir in "$STATE"/*/; do kill_host "$(basename "$dir")"; done
    remove_cgroups ""
}
