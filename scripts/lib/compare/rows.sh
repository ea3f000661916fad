# shellcheck shell=bash disable=SC2154,SC2034
# What scripts/compare measures, and the targets. docs/performance.md says why the peers have these
# settings. Each function is TRANSPORT_ROW, or any_ROW if it serves all transports.

mebibyte=1048576

shm_latency() {
  enter ours rdmio rdmio 64 latency
  enter ucx 'UCX ucp_am_lat' ucx 64 ucp_am_lat
  enter ucx_tail 'UCX ucp_am_lat' ucx 64 ucp_am_lat -R 99
  enter ring 'a bare ring' ring 64
  race
  row 'latency, 64 B' median '<=0.9' ours ucx
  row 'latency, 64 B' median +30 ours ring
  row 'latency, 64 B, p99' p99 '<=1' ours ucx_tail
}

shm_rate() {
  enter ours rdmio rdmio 64 rate
  enter ucx 'UCX ucp_am_bw' ucx 64 ucp_am_bw
  enter ucx_deep 'UCX ucp_am_bw -O 512' ucx 64 ucp_am_bw -O 512
  race
  row 'rate, 64 B' rate '>=4' ours ucx ucx_deep
}

shm_bandwidth() {
  enter ours rdmio rdmio $mebibyte bandwidth
  enter ucx 'UCX tag_bw' ucx $mebibyte tag_bw
  enter plain 'rdmio --plain' rdmio $mebibyte bandwidth --plain
  enter ucx_put 'UCX tag_bw, put_zcopy' ucx $mebibyte tag_bw UCX_RNDV_SCHEME=put_zcopy
  race
  row 'bandwidth, 1 MiB, buffers' bandwidth '>=2' ours ucx ucx_put
  row 'bandwidth, 1 MiB, ordinary memory' bandwidth '>=1' plain ucx ucx_put
}

shm_one-sided() {
  enter put 'UCX ucp_put_bw' ucx 64 ucp_put_bw
  enter write 'rdmio write' rdmio 64 write
  enter plain_write 'rdmio write --plain' rdmio 64 write --plain
  enter fadd 'UCX ucp_fadd' ucx 8 ucp_fadd
  enter add 'rdmio atomic' rdmio 8 atomic
  enter plain_add 'rdmio atomic --plain' rdmio 8 atomic --plain
  enter large_put 'UCX ucp_put_bw' ucx $mebibyte ucp_put_bw
  enter large 'rdmio write' rdmio $mebibyte write
  enter plain_large 'rdmio write --plain' rdmio $mebibyte write --plain
  race
  row 'write, 64 B, shared window' rate '>=1' write put
  row 'write, 64 B, ordinary memory' rate - plain_write put
  row 'fetch_add, shared window' rate '>=1' add fadd
  row 'fetch_add, ordinary memory' rate - plain_add fadd
  row 'write, 1 MiB, shared window' bandwidth '>=1' large large_put
  row 'write, 1 MiB, ordinary memory' bandwidth '>=1' plain_large large_put
}

# Far more than a cache holds.
shm_cold() {
  local size way total=$((1024 * mebibyte))
  for size in 512 16384; do
    enter copy memcpy copy $size $total
    for way in write read; do enter $way "rdmio $way" rdmio $size $way --working-set $total; done
    race
    for way in write read; do
      row "$way, cold scattered blocks of $(size_text $size)" bandwidth '>=0.8' $way copy
    done
  done
}

tcp_one-sided() {
  enter put 'UCX ucp_put_bw' ucx $mebibyte ucp_put_bw
  enter ours 'rdmio write' rdmio $mebibyte write
  race
  row 'write, 1 MiB' bandwidth '>=1.2' ours put
}

# processor_share ARGUMENT...: of one processor, what a server in the default wait mode takes.
processor_share() (
  local url before after start
  url=$(rdmio_url)
  start_server output "$PWD/$bin/rdmio" serve "$url"
  read -r before _ <"/proc/$server_process/schedstat"
  start=${EPOCHREALTIME/./}
  taskset -c "$client_cpu" "$bin/rdmio" "$1" "${@:2}" "$url" >/dev/null
  read -r after _ <"/proc/$server_process/schedstat"
  printf '%.1f%%' $(((after - before) / (${EPOCHREALTIME/./} - start)))e-1
  stop_server
)

any_waiting() {
  local test
  for test in latency rate; do
    enter spinning 'rdmio, spinning' rdmio 64 $test
    enter ours 'rdmio, default wait' rdmio 64 $test adaptive
    race
    row "$test, 64 B, default wait mode" "${test/latency/median}" - ours spinning
    echo "| $place $test, its server's processor time | $(processor_share bench $test) | | | | | |"
  done
}

shm_rpc() {
  enter ours 'rdmio rpc' rdmio 64 rpc
  enter plain 'a plain round trip' rdmio 64 latency
  race
  row 'call, 64 B' call +100 ours plain
}

tcp_latency() {
  enter sockperf 'sockperf ping-pong' sockperf 64
  enter ours rdmio rdmio 64 latency
  enter ucx 'UCX ucp_am_lat' ucx 64 ucp_am_lat
  race
  row 'latency, 64 B' median '<=1.05' ours sockperf
  row 'latency, 64 B' median - ours ucx
  row 'latency, 64 B, p99' p99 - ours sockperf
}

tcp_rate() {
  enter ucx 'UCX ucp_am_bw' ucx 64 ucp_am_bw
  enter ours rdmio rdmio 64 rate
  enter ucx_nagle 'UCX ucp_am_bw, with Nagle' ucx 64 ucp_am_bw UCX_TCP_NODELAY=n
  race
  row 'rate, 64 B, best peer' rate '>=30' ours ucx ucx_nagle
  row 'rate, 64 B, default peer' rate '>=30' ours ucx
}

tcp_bandwidth() {
  enter ucx 'UCX tag_bw' ucx $mebibyte tag_bw
  enter plain 'rdmio --plain' rdmio $mebibyte bandwidth --plain
  enter ours rdmio rdmio $mebibyte bandwidth
  enter ucx_put 'UCX tag_bw, put_zcopy' ucx $mebibyte tag_bw UCX_RNDV_SCHEME=put_zcopy
  enter ucx_long 'UCX tag_bw, long segments' ucx $mebibyte tag_bw UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=1M
  race
  row 'bandwidth, 1 MiB, best peer' bandwidth '>=2' ours ucx ucx_put ucx_long
  row 'bandwidth, 1 MiB, default peer' bandwidth '>=2' ours ucx
  row 'bandwidth, 1 MiB, ordinary memory' bandwidth - plain ucx ucx_put ucx_long
}

is_iwarp() { grep -qs RNIC "/sys/class/infiniband/$device/node_type"; }

# enter_ucx SIZE TEST: adds to the caller's `peers`. UCX does not run on iWARP.
enter_ucx() {
  if [[ $transport == rdma ]] && is_iwarp; then return; fi
  enter ucx "UCX $2" ucx "$@"
  peers+=(ucx)
}

# Means, because fi_pingpong and rstream report nothing else.
rdma_latency() {
  local peers=(libfabric rstream)
  enter libfabric fi_pingpong libfabric 64
  enter rstream rstream rstream 64
  enter ours rdmio rdmio 64 latency
  enter_ucx 64 ucp_am_lat
  enter verbs ib_send_lat perftest 64 ib_send_lat
  race
  row 'latency, 64 B, mean' mean '<=1' ours "${peers[@]}"
  row 'latency, 64 B, mean' mean '<=1' ours rstream
  row 'latency, 64 B' median - ours verbs
  row 'latency, 64 B, p99' p99 - ours verbs
}

rdma_rate() {
  local peers=()
  enter_ucx 64 ucp_am_bw
  enter ours rdmio rdmio 64 rate
  enter verbs 'ib_send_bw -l 16' perftest 64 ib_send_bw -l 16
  enter unpacked 'rdmio, packing off' rdmio 64 rate '?packing=false'
  race
  if ((${#peers[@]})); then row 'rate, 64 B' rate '>=20' ours ucx; else row 'rate, 64 B' rate - ours verbs; fi
  row 'rate, 64 B, packing off' rate '>=0.95' unpacked verbs
}

# On iWARP the card does bulk transfers only with shared keys, so those get rows of their own.
# enter_shared TEST
enter_shared() {
  if is_iwarp; then enter "shared_$1" "rdmio $1, shared_keys" rdmio $mebibyte "$1" '?shared_keys=on'; fi
}

# row_shared TEST PEER...
row_shared() {
  if is_iwarp; then row "$1, 1 MiB, shared_keys" bandwidth '>=0.95' "shared_$1" "${@:2}"; fi
}

rdma_bandwidth() {
  local peers=(verbs_send verbs_write)
  enter_ucx $mebibyte tag_bw
  enter verbs_send ib_send_bw perftest $mebibyte ib_send_bw
  enter ours rdmio rdmio $mebibyte bandwidth
  enter verbs_write ib_write_bw perftest $mebibyte ib_write_bw
  enter write 'rdmio write' rdmio $mebibyte write
  enter_shared bandwidth
  enter_shared write
  race
  row 'bandwidth, 1 MiB' bandwidth '>=0.95' ours "${peers[@]}"
  row_shared bandwidth "${peers[@]}"
  row 'write, 1 MiB' bandwidth '>=0.95' write verbs_write
  row_shared write verbs_write
}

rdma_read() {
  enter ours rdmio rdmio $mebibyte read
  enter verbs ib_read_bw perftest $mebibyte ib_read_bw
  enter_shared read
  race
  row 'read, 1 MiB' bandwidth '>=0.95' ours verbs
  row_shared read verbs
}

# row_beside TITLE NAME: compares the small calls' p99 with the large calls of the same run.
row_beside() {
  awk '{ print 0, 0, $4 }' "$scratch/$2.samples" >"$scratch/large.samples"
  title[large]='one such reply'
  row "call beside 64 MiB replies, p99, $1" p99 '<=0.1' "$2" large
}

any_beside() {
  enter ours 'rdmio rpc --beside' rdmio 64 rpc --beside 64M
  enter plain 'rdmio rpc --beside --plain' rdmio 64 rpc --beside 64M --plain
  race
  row_beside buffers ours
  row_beside 'ordinary memory' plain
}

any_connections() {
  local number
  enter alone 'one connection' rdmio 64 latency
  for number in 10 100 1000; do
    enter "idle$number" "rdmio, $number connections" rdmio 64 latency --idle $((number - 1))
    enter "busy$number" "rdmio, $number busy connections" rdmio 64 latency --connections $number
  done
  race
  for number in 10 100 1000; do row "latency, one of $number busy" median - "idle$number" alone; done
  for number in 10 100 1000; do row "latency, one of $number busy, p99" p99 - "idle$number" alone; done
  for number in 10 100 1000; do row "messages, all $number busy" rate - "busy$number" alone; done
  [[ $transport != shm ]] || row 'messages, all 1000 busy' rate '>=0.6' busy1000 busy10
  for number in 10 100 1000; do row "latency, all $number busy, p99" p99 - "busy$number" alone; done
}

# What a server in the default wait mode uses while its 1,000 clients are stopped. One run.
any_idle() (
  local url holder before after length=$((milliseconds * 20))
  url=$(rdmio_url)
  start_server output "$PWD/$bin/rdmio" serve "$url"
  setpriv --pdeathsig KILL "$bin/rdmio" bench latency "$url" --seconds 600 --idle 1000 >/dev/null &
  holder=$!
  until (($(find "/proc/$server_process/fd" | wc -l) > 1001)); do kill -0 $holder; sleep 0.2; done
  sleep 1 && kill -STOP $holder && sleep 1
  read -r before _ <"/proc/$server_process/schedstat"
  sleep "${length}e-3"
  read -r after _ <"/proc/$server_process/schedstat"
  { kill -KILL $holder && wait $holder; } 2>/dev/null || true
  stop_server
  printf '| %s server, 1000 idle clients | %.3f%% of a core | | | | | |\n' "$place" $(((after - before) / length))e-4
)

size_text() {
  if (($1 % mebibyte == 0)); then echo "$(($1 / mebibyte)) MiB"
  elif (($1 % 1024 == 0)); then echo "$(($1 / 1024)) KiB"
  else echo "$1 B"; fi
}

# Leaves the medians in sweep-PLACE.tsv, for the chart.
any_sweep() {
  local pairs=$sweep_pairs bytes kind tuning=() line file=$output/sweep-$place.tsv peer=UCX
  if [[ $transport == rdma ]] && is_iwarp; then peer=perftest; fi
  [[ $transport != tcp ]] || tuning=(UCX_RNDV_SCHEME=put_zcopy)
  printf '%s\t' size rdmio $peer rdmio $peer >"$file"
  echo 'rdmio, ordinary memory' >>"$file"
  for bytes in "${sizes[@]}"; do
    # UCX's tag interface saves a copy where the message is too long to travel in one piece.
    if ((bytes <= 4096)); then kind=ucp_am; else kind=tag; fi
    enter our_time rdmio rdmio "$bytes" latency
    if [[ $peer == UCX ]]; then
      enter their_time "UCX ${kind}_lat" ucx "$bytes" ${kind}_lat "${tuning[@]}"
      enter theirs "UCX ${kind}_bw" ucx "$bytes" ${kind}_bw "${tuning[@]}"
    else
      enter their_time ib_send_lat perftest "$bytes" ib_send_lat
      enter theirs ib_send_bw perftest "$bytes" ib_send_bw
    fi
    enter ours rdmio rdmio "$bytes" bandwidth
    enter plain 'rdmio --plain' rdmio "$bytes" bandwidth --plain
    race
    row "latency, $(size_text "$bytes")" median - our_time their_time
    line=("$bytes" "${our_value:-NaN}" "${their_value:-NaN}")
    row "bandwidth, $(size_text "$bytes")" bandwidth - ours theirs
    line+=("${our_value:-NaN}" "${their_value:-NaN}")
    row "bandwidth, $(size_text "$bytes"), ordinary memory" bandwidth - plain theirs
    printf '%s\t%s\t%s\t%s\t%s\t%s\n' "${line[@]}" "${our_value:-NaN}" >>"$file"
  done
  swept+=("$place")
}

draw_chart() {
  gnuplot -e "places='${swept[*]}'; folder='$output'" scripts/lib/compare/sweep.gnuplot |
    tr -d '\t\n' | sed 's|<defs>.*</defs>||; s|<g [^>]*></g>||g; s|  *| |g' >"$output/sweep.svg"
  printf '\n%s\n' "The chart is in $output/sweep.svg."
}
