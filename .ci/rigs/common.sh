# shellcheck shell=bash
# What the with-* scripts share. Each installs what is missing, starts a real cluster in private namespaces, runs
# its arguments there as a command, removes the cluster and returns the command's status: 125 if set-up fails, and
# 77 if this host can't run the cluster. The command has no outside network. It gets CLUSTER_IP, where jobs reach
# it, and CLUSTER_STATE, with the daemons' logs in log/. With CLUSTER_DIR set, that folder is made there and kept.
# With no arguments, a script only installs.

# shellcheck source-path=SCRIPTDIR source=../install.sh
. "$(dirname "$0")/../install.sh"
rig=${0##*/with-}
cgroups=() daemons=()
export CLUSTER_IP=10.200.0.1

die() { echo "with-$rig: $*" >&2; exit 125; }
cannot() { echo "with-$rig: this host can't run the cluster: $*" >&2; exit 77; }
outside() { [ $$ != 1 ] || [ -z "${CLUSTER_STATE:-}" ]; }

# prepare COMMAND:PACKAGE...: check the host, and install the Debian package of each missing command.
prepare() {
  [ "$(id -u)" = 0 ] || cannot "it needs root"
  unshare --net --mount --pid --fork true || cannot "it needs namespaces"
  command -v apt-get >/dev/null || cannot "it needs Debian's packages"
  packages ip:iproute2 pgrep:procps "$@" || die "cannot install Debian's packages"
}

make_state() {
  local parent
  parent=$(realpath -m "${CLUSTER_DIR:-${TMPDIR:-/tmp}}")
  mkdir -p "$parent"
  state=$(mktemp -d "$parent/$rig.XXXXXX")
  pid=
  trap clean_up EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
}

clean_up() {
  set +e
  trap '' HUP INT TERM
  # The kernel ends every process of a PID namespace when its first process ends.
  if [ -n "$pid" ]; then kill -KILL "$(pgrep -P "$pid" || echo "$pid")"; wait "$pid"; fi 2>/dev/null
  for group in "${cgroups[@]}"; do find "$group" -depth -type d -delete; done
  [ -n "${CLUSTER_DIR:-}" ] || rm -rf "$state"
}

# enter COMMAND...: run this script again as process 1 of new namespaces, and exit as it does.
enter() {
  (
    for group in "${cgroups[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
    CLUSTER_STATE=$state exec setpriv --pdeathsig KILL env --default-signal=INT,QUIT \
      unshare --net --mount --uts --ipc ${cgroups:+--cgroup} --pid --mount-proc --kill-child bash "$0" "$@"
  ) <&0 &
  pid=$!
  local status=0
  wait "$pid" || status=$?
  pid=
  exit "$status"
}

# settle HOST [ALIAS...]: give the namespaces a network, names and a /run of their own.
settle() {
  d=$CLUSTER_STATE
  mkdir "$d/log"
  trap 'tail -n 15 "$d"/log/*.log >&2 || :; die "the cluster did not start"' EXIT
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY CUDA_VISIBLE_DEVICES
  # getaddrinfo with AI_ADDRCONFIG fails when loopback has the only address.
  ip link set lo up
  ip link add eth0 type veth peer name eth1
  ip addr add $CLUSTER_IP/24 dev eth0
  ip link set eth0 up
  ip link set eth1 up
  hostname "$1"
  printf '127.0.0.1 localhost\n%s %s\n' $CLUSTER_IP "$*" >"$d/hosts"
  mount --bind "$d/hosts" /etc/hosts
  mount -t tmpfs -o mode=755 tmpfs /run
}

start() { "${@:2}" </dev/null >"$d/log/$1.log" 2>&1 & daemons+=($!); }

await() {
  local end=$((SECONDS + 300))
  until "$@" >"$d/log/await.log" 2>&1; do
    [ $SECONDS -lt $end ] || die "timed out waiting for: $*"
    for daemon in "${daemons[@]}"; do kill -0 "$daemon" || die "a daemon has died"; done
    sleep 0.3
  done
}

run() {
  trap - EXIT
  set +e
  ("$@")
}
