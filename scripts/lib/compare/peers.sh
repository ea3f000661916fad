# shellcheck shell=bash disable=SC2154,SC2034
# The rows beside gRPC, Cap'n Proto, ZeroMQ and iceoryx, whose programs are in benchmarks/peers.
# Each peer runs in several styles, and its best counts. One that has threads of its own also runs
# unpinned, while rdmio always has one processor at each end.

peer_programs=${RDMIO_PEERS:-build/peers}

# Debian's gRPC and Cap'n Proto are years older than conda-forge's, which has no iceoryx.
build_peers() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/rdmio/peers
  [[ ! ${RDMIO_PEERS-} ]] || return 0
  scripts/setup peers
  if [[ ! -x $prefix/bin/grpc_cpp_plugin ]]; then
    command -v micromamba >/dev/null || fail "the peers come from conda-forge: put micromamba on the PATH"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      libgrpc 'capnproto>=1,<2' zeromq
  fi
  cmake -S benchmarks/peers -B "$peer_programs" -G Ninja --log-level=WARNING \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
  cmake --build "$peer_programs"
}

# run_peer SIZE PROGRAM TEST IN_FLIGHT STYLE[,unpinned] local|TCP
run_peer() {
  local program=$peer_programs/bin/$2_peer server_cpu=$server_cpu client_cpu=$client_cpu
  local arguments=("$address:$port" "$1" "$seconds" "$3" "${5%,*}" "$4") messages=1
  [[ $6 != local ]] || arguments[0]=$scratch/${scratch##*/}-$port
  [[ $3 != latency ]] || messages=2
  if [[ $5 == *,unpinned ]]; then
    server_cpu=$(awk '$1 == "Cpus_allowed_list:" { print $2 }' /proc/self/status)
    client_cpu=$server_cpu
  fi
  start_server output "$program" serve "${arguments[@]}" &&
    client "$program" run "${arguments[@]}" &&
    read_json $messages <<<"$printed"
}

# enter_peer PROGRAM TITLE SIZE TEST IN_FLIGHT STYLE...: adds to the caller's array named PROGRAM.
enter_peer() {
  local -n names=$1
  local style way ways=(TCP) text
  if [[ $transport == shm ]]; then
    # Within a host, TCP can move large messages faster than a Unix socket.
    if [[ $1 == iceoryx ]] || (($3 < mebibyte)); then ways=(local); else ways+=(local); fi
  fi
  for way in "${ways[@]}"; do
    text=$2
    [[ $transport != shm || $1 == iceoryx ]] || text+=" on ${way/local/a Unix socket}"
    for style in "${@:6}"; do
      names+=("$1-$way-$style")
      enter "${names[-1]}" "$text (${style/,/, })" peer "$3" "$1" "$4" "$5" "$style" "$way"
    done
  done
}

# rpc_rows SIZE IN_FLIGHT TARGET_OVER_GRPC
rpc_rows() {
  local work grpc=() capnp=() options=()
  work="calls, $(size_text "$1"), $2 in flight"
  (($2 == 1)) || options=(--in-flight "$2")
  enter_peer grpc gRPC "$1" rpc "$2" callbacks callbacks,unpinned sleep sleep,unpinned spin,unpinned
  enter ours rdmio rdmio "$1" rpc "${options[@]}"
  enter_peer capnp "Cap'n Proto" "$1" rpc "$2" sleep spin
  race
  row "$work" rate "$3" ours "${grpc[@]}"
  row "$work" rate '>=1' ours "${capnp[@]}"
}

any_rpc-peers() {
  local small='>=1'
  [[ $transport != tcp ]] || small='>=3'
  rpc_rows 64 1 $small
  rpc_rows 64 64 $small
  rpc_rows "$mebibyte" 1 '>=1'
  rpc_rows "$mebibyte" 64 '>=1'
}

# message_rows TITLE MEASURE SIZE OUR_TEST THEIR_TEST
message_rows() {
  local zeromq=() iceoryx=() styles=(copy) work=$1
  enter_peer zeromq ZeroMQ "$3" "$5" 1 sleep sleep,unpinned spin,unpinned
  enter ours rdmio rdmio "$3" "$4"
  if [[ $2 == bandwidth ]]; then
    work+=', buffers' styles+=(in-place)
    enter plain 'rdmio --plain' rdmio "$3" "$4" --plain
  fi
  [[ $transport != shm ]] || enter_peer iceoryx iceoryx "$3" "$5" 1 "${styles[@]}"
  race
  row "$work" "$2" - ours "${zeromq[@]}"
  [[ $transport != shm ]] || row "$work" "$2" - ours "${iceoryx[@]}"
  [[ $2 == bandwidth ]] || return 0
  row "$1, ordinary memory" "$2" - plain "${zeromq[@]}"
  [[ $transport != shm ]] || row "$1, ordinary memory" "$2" - plain "${iceoryx[0]}"
}

any_message-peers() {
  message_rows 'latency, 64 B' median 64 latency latency
  message_rows 'rate, 64 B' rate 64 rate rate
  message_rows 'bandwidth, 1 MiB' bandwidth "$mebibyte" bandwidth rate
}

# iceoryx needs its daemon, of which a host can have only one.
shm_message-peers() {
  local daemon log=$scratch/roudi
  : >"$log"
  PATH=$peer_programs/bin:$PATH setpriv --pdeathsig TERM iox-roudi &>"$log" &
  daemon=$!
  until grep -q 'ready for clients' "$log"; do
    kill -0 $daemon 2>/dev/null || fail "iox-roudi did not start: $(tail -n 5 "$log")"
    sleep 0.1
  done
  any_message-peers
  # The servers were killed. The daemon takes 1.5 s to notice, and aborts if it is stopped sooner.
  sleep 2
  kill $daemon
  wait $daemon || any_failed=1
  rm -f "/tmp/${scratch##*/}"-*-server{,.lock}
}
