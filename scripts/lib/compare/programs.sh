# shellcheck shell=bash disable=SC2154,SC2034
# One run of each program that scripts/compare measures.
#
# run_NAME SIZE ARGUMENT... prints messages per second, then the median and the 99th percentile of
# the latency in ns, or 0 where the program has none. Echoes count as messages. A program that
# cannot run for a time moves $count messages. The place is in transport, address and device.
# rdmio adds the median time of the large calls of --beside.

# Sets ucx_perftest, and variables that tell a run in the lab of the choice.
find_ucx() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/rdmio/ucx
  if [[ ${RDMIO_UCX-} ]]; then
    prefix=$RDMIO_UCX
  elif [[ -x $prefix/bin/ucx_perftest ]] || { command -v micromamba >/dev/null &&
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge 'ucx>=1.22' >&2; }; then
    export RDMIO_UCX_ORIGIN='from conda-forge'
  else
    scripts/setup ucx >&2
    prefix=/usr
    export RDMIO_UCX_ORIGIN='from Debian, which is old: with micromamba on the PATH, 1.22 or newer is used'
  fi
  ucx_perftest=$prefix/bin/ucx_perftest
  [[ -x $ucx_perftest ]] || fail "there is no $ucx_perftest"
  export RDMIO_UCX=$prefix
}

# start_server SIGN COMMAND...: see server.sh. Sets server_process.
start_server() {
  local arguments=("$1" "$port" taskset -c "$server_cpu" "${@:2}") script=$PWD/scripts/lib/compare/server.sh
  coproc server {
    if [[ $remote ]]; then $remote "${script@Q} ${arguments[*]@Q}"; else keep_server "${arguments[@]}"; fi
  }
  server_keeper=$! server_input=${server[1]}
  read -r -u "${server[0]}" _ server_process
}

stop_server() {
  exec {server_input}>&-
  wait "$server_keeper"
}

# client COMMAND...: runs it to its end and stops the server. Sets printed to its output.
client() {
  local status=0
  printed=$(timeout --foreground "$run_limit" taskset -c "$client_cpu" "$@" </dev/null) || status=$?
  stop_server
  if ((status != 0)); then printf '%s\n' "$printed" "status $status: $*" >&2 && return 1; fi
}

rdmio_url() {
  if [[ $transport == shm ]]; then echo "shm://rdmio-compare-$$"; else echo "$transport://$address:$port"; fi
}

read_json() {
  awk -F '[{}":,]+' -v messages="$1" '
    { for (i = 1; i < NF; i++) value[$i] = $(i + 1) }
    END { printf "%.6g %.6g %.6g %.6g\n", value["messages_per_s"] * messages, value["p50_ns"], value["p99_ns"], value["beside_p50_ns"] }'
}

# run_rdmio SIZE TEST [?QUERY] [adaptive] OPTION...
# Both ends spin, except in long transfers that a card makes: there a software card needs the processor.
run_rdmio() {
  local size=$1 test=$2 url query='' messages=1 wait=spin
  shift 2
  if [[ ${1-} == \?* ]]; then query=$1 && shift; fi
  if [[ ${1-} == adaptive ]]; then wait=$1 && shift; fi
  [[ $test != latency ]] || messages=2
  if [[ $transport == rdma && $test != latency ]] && ((size >= 1 << 17)); then wait=adaptive; fi
  url=$(rdmio_url)$query
  start_server output "$PWD/$bin/rdmio" serve "$url" --wait "$wait" &&
    client "$bin/rdmio" bench "$test" "$url" --size "$size" --seconds "$seconds" --wait "$wait" \
      --json "$@" &&
    read_json $messages <<<"$printed"
}

run_ring() { "$bin/bare_ring" "$server_cpu" "$client_cpu" "$seconds" | read_json 0; }

# run_copy SIZE WORKING_SET
run_copy() { taskset -c "$client_cpu" "$bin/bare_copy" "$1" "$2" "$seconds" | read_json 1; }

# run_ucx SIZE TEST [SETTING=VALUE...] OPTION...
run_ucx() {
  local size=$1 test=$2 settings=(UCX_WARN_UNUSED_ENV_VARS=n) options=() word
  case $transport in
    shm) settings+=(UCX_TLS=sm UCX_MODULES=cma) ;;
    tcp) settings+=(UCX_TLS=tcp UCX_NET_DEVICES=lo UCX_MODULES=cma) ;;
    rdma) settings+=(UCX_TLS=rc 'UCX_MODULES=ib,mlx5' "UCX_NET_DEVICES=$device:1") ;;
  esac
  for word in "${@:3}"; do
    if [[ $word == UCX_* ]]; then settings+=("$word"); else options+=("$word"); fi
  done
  # Without -y an active message's payload is never read. Debian's version does not have it.
  [[ $test != ucp_am_* || $RDMIO_UCX == /usr ]] || options+=(-y)
  start_server tcp env "${settings[@]}" "$ucx_perftest" -p "$port" &&
    client env "${settings[@]}" "$ucx_perftest" "$address" -p "$port" -t "$test" -s "$size" \
      -n "$count" -w $((count / 10 + 1)) -f -v "${options[@]}" &&
    awk -F , '
        /percentile_lat/ { rank = $2 + 0 }
        $1 + 0 > 0 && NF == 8 { print ($4 > 1 ? 1e6 / $4 : $8), (rank == 50) * $2 * 1e3, (rank == 99) * $2 * 1e3 }' <<<"$printed"
}

# It counts in whole seconds.
run_sockperf() {
  local options=(--tcp --ip "$address" --port "$port" --nonblocked --timeout 0)
  start_server tcp sockperf server "${options[@]}" &&
    client sockperf ping-pong "${options[@]}" --msg-size "$1" --time $((${seconds%.*} > 1 ? ${seconds%.*} : 1)) &&
    awk '
      /Summary: Latency is/ { mean = $5 } /percentile 50.000/ { median = $NF } /percentile 99.000/ { tail = $NF }
      END { if (mean > 0) print 1e6 / mean, median * 1e3, tail * 1e3 }' <<<"$printed"
}

# Connected endpoints are libfabric's thinnest layer over verbs.
run_libfabric() {
  local command=(env FI_PROVIDER=verbs fi_pingpong -p verbs -e msg -d "$device" -S "$1" -I "$count")
  start_server tcp "${command[@]}" -B "$port" &&
    client "${command[@]}" -P "$port" "$address" &&
    awk '$3 ~ /^=/ { print 1e6 / $7, 0, 0 }' <<<"$printed"
}

run_rstream() {
  local command=(rstream -S "$1" -C 1 -I "$count" -p "$port" -T nonblocking)
  start_server cm "${command[@]}" -b "$address" &&
    client "${command[@]}" -s "$address" &&
    awk '$1 == "custom" { print 1e6 / $NF, 0, 0 }' <<<"$printed"
}

# run_perftest SIZE PROGRAM OPTION...
run_perftest() {
  local iterations=$((count < 5 ? 5 : count)) command
  [[ ${3-} != -l ]] || iterations=$(((count / $4 + 1) * $4))
  command=("${@:2}" -d "$device" -R -F -p "$port" -s "$1" -n "$iterations")
  [[ $2 != *_bw ]] || command+=(-N)
  start_server cm "${command[@]}" &&
    client "${command[@]}" "$address" &&
    awk -v size="$1" '
      $1 == size && NF == 5 { print (size < 4096 ? $5 * 1e6 : $4 * 2 ^ 20 / size), 0, 0 }
      $1 == size && NF == 9 { print 1e6 / $6, $5 * 1e3, $8 * 1e3 }' <<<"$printed"
}
