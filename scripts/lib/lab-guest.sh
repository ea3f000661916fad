#!/usr/bin/env bash
# Runs as process 1 of a guest: prepares its files and RDMA devices, runs the command, powers off.
# /run/lab is the host's folder for this run; it has a subfolder for each guest, named by its role.
set -euo pipefail
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

role=${lab_role:?the kernel command line sets it}
own=/run/lab/$role
declare folder merge_output roce_links
declare -a command variables
# shellcheck source=/dev/null
source "$own/settings"

prepare_files() {
  ln -s /proc/self/fd /dev/fd
  ln -s fd/0 /dev/stdin
  ln -s fd/1 /dev/stdout
  ln -s fd/2 /dev/stderr
  mkdir -p /dev/shm /dev/pts /run/home /run/tmp/work
  mount -t tmpfs tmpfs /dev/shm
  mount -t devpts devpts /dev/pts

  # An overlay, so that a checkout or build under the host's /tmp stays visible.
  mkdir -m 1777 /run/tmp/upper
  mount -t overlay -o lowerdir=/tmp,upperdir=/run/tmp/upper,workdir=/run/tmp/work overlay /tmp

  case $folder in
    / | /run | /dev | /proc | /proc/* | /sys | /sys/*) ;; # sharing these would hide the guest's own
    *)
      mkdir -p "$folder"
      mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=mmap folder "$folder"
      ;;
  esac
  cd "$folder"
}

# make_link NAME ADDRESS MTU CABLE: prints the ip commands for one driver's network device.
make_link() {
  if [[ -d /run/lab/peer ]]; then
    echo "link set $4 name $1"
  else
    # Not a dummy device: it has no speed, and the kernel would say so at every port query.
    echo "link add $1 type veth peer name $1-end"
    echo "link set $1-end mtu $3 up"
  fi
  echo "address add $2/24 dev $1"
  echo "link set $1 mtu $3 up"
}

prepare_devices() {
  local host=1 other=2 link
  [[ $role == main ]] || host=2 other=1
  export ROCE_LINK=roce0 ROCE_ADDR=10.99.0.$host IWARP_LINK=iwarp0 IWARP_ADDR=10.99.1.$host
  export RDMIO_LAB=1 RDMIO_TEST_DEVICES="rxe0=$ROCE_ADDR siw0=$IWARP_ADDR"
  if [[ -d /run/lab/peer ]]; then
    export PEER_ROCE_ADDR=10.99.0.$other PEER_IWARP_ADDR=10.99.1.$other
  fi
  {
    echo "link set lo up"
    make_link roce0 "$ROCE_ADDR" 4200 eth0 # room for RoCE's largest MTU, 4096, and its headers
    make_link iwarp0 "$IWARP_ADDR" 1500 eth1
    for ((link = 1; link < roce_links; ++link)); do
      make_link "roce$link" "10.99.1$link.$host" 4200 "eth$((link + 1))"
    done
  } | ip -batch -
  rdma link add rxe0 type rxe netdev roce0
  rdma link add siw0 type siw netdev iwarp0
  for ((link = 1; link < roce_links; ++link)); do rdma link add "rxe$link" type rxe netdev "roce$link"; done
  chmod 666 /dev/infiniband/*
}

start_other_processors() {
  local switch
  for switch in /sys/devices/system/cpu/cpu[1-9]*/online; do
    [[ ! -e $switch ]] || echo 1 >"$switch"
  done
}

wait_for_other_guest() {
  [[ -d /run/lab/peer ]] || return 0
  until [[ -e /run/lab/main/ready && -e /run/lab/peer/ready ]]; do sleep 0.1; done
}

# Output goes through pipes, because `>/dev/stderr` would truncate a file.
run_command() {
  local out err=/run/stderr copiers=() leader status=0
  mkfifo -m 666 /run/stdout /run/stderr
  for out in stdout stderr; do
    cat "/run/$out" >>"$own/$out" &
    copiers+=($!)
  done
  if ((merge_output)); then
    : >/run/stderr
    err=/run/stdout
  fi

  set -m # gives the command a process group, and leaves its SIGINT alone
  env -u lab_role HOME=/run/home TMPDIR=/tmp LANG=C.UTF-8 TERM=dumb LAB_SHARED=/run/lab/shared \
    "${variables[@]}" "${command[@]}" </dev/null >/run/stdout 2>"$err" &
  leader=$!
  set +m
  wait "$leader" || status=$?

  # A peer stays up, since the main guest may be using what it left in the background.
  [[ $role == main ]] || { echo "$status" >"$own/status" && exec sleep infinity; }

  # What the command left running holds the pipes open; a daemon outside its group may go on doing so.
  kill -KILL -- "-$leader" 2>/dev/null || true
  (sleep 5 && kill "${copiers[@]}") &
  wait "${copiers[@]}" || true
  sync
  echo "$status" >"$own/status"
}

prepare_files
prepare_devices
start_other_processors
ulimit -l unlimited -n 65536
: >"$own/ready"
wait_for_other_guest
run_command
echo o >/proc/sysrq-trigger
sleep infinity
