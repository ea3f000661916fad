#!/usr/bin/env bash
# Usage: server.sh tcp|cm|output PORT COMMAND...
# Runs a server until standard input ends, which also works through ssh. It prints "ready PID" once
# the server listens on the TCP or rdma_cm port, or says that it listens.
# It starts few programs, since each takes the lab a twentieth of a second.

listens() {
  local sockets=
  case $sign in
    tcp)
      sockets=$(</proc/net/tcp)
      [[ ! -e /proc/net/tcp6 ]] || sockets+=$(</proc/net/tcp6)
      [[ $sockets =~ :$hex_port\ [0-9A-F:]+\ 0A\  ]]
      ;;
    cm) [[ $(PATH=$PATH:/usr/sbin:/sbin rdma resource show cm_id state LISTEN) == *":$port "* ]] ;;
    output) [[ $(<"$log") == *listening* ]] ;;
  esac
}

keep_server() {
  local sign=$1 port=$2 log=$scratch/server hex_port process give_up=$((SECONDS + 60))
  printf -v hex_port %04X "$port"
  : >"$log"
  if listens; then echo "port $port is taken" >&2 && return 1; fi
  setpriv --pdeathsig KILL "${@:3}" </dev/null &>"$log" &
  process=$!
  until listens; do
    if ! kill -0 $process 2>/dev/null || ((SECONDS > give_up)); then cat "$log" >&2 && return 1; fi
    read -r -t 0.05 || true
  done
  echo "ready $process"
  read -r || true
  { kill -KILL $process; wait $process; } 2>/dev/null || true
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
  scratch=$(mktemp -d -t rdmio-compare.XXXXXX) || exit
  trap 'rm -rf "$scratch"' EXIT
  keep_server "$@"
fi
