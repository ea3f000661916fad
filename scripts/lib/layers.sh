#!/usr/bin/env bash
# Fails if a file under src/ or include/ includes one from a layer above its own, or if the engine
# or its C API includes more than the public headers of another.
# Usage: layers.sh [ROOT]
set -euo pipefail
cd "${1-.}"

# Lowest first, each with its public headers. Its sources are in the folder of its name.
layers='
base        clock error log options stats transfer detail/language detail/list detail/payload
sim         sim sim/
loop        loop_handle loop_options oneshot operation task task_group when_all when_any when_quorum
loop        channel event semaphore shield detail/offload_operation detail/operation_list detail/shared_wait
loop        detail/frame detail/loop_operations detail/scheduler detail/triggers
verbs       verbs verbs/
memory      gpu memory message detail/allocation_operation
wire        detail/message_frame
transport   detail/link_cursor detail/byte_window
path
connection  window detail/connection_operations detail/lanes detail/scatter_operation detail/transfer_operations
api         connection listener loop rdmio signal_set stream
rpc         rpc rpc/ detail/rpc_call
asio        asio detail/asio_driver detail/asio_jobs detail/asio_operation
engine      engine engine/
c
cli'

# shellcheck disable=SC2016 # the dollars are awk's
find src include -name '*.[ch]pp' -print0 | LAYERS=$layers xargs -0 awk '
  function layer_of(file,    name) {
    name = file
    if (sub(/^src\//, "", name)) {
      sub(/\/.*/, "", name)
      return name in height ? name : ""
    }
    gsub(/^include\/rdmio\/|\.hpp$/, "", name)
    if (!(name in home)) sub(/\/.*/, "/", name)
    return name in home ? home[name] : ""
  }
  function complain(text) { print FILENAME ":" FNR ": " text; failed = 1 }
  BEGIN {
    rows = split(ENVIRON["LAYERS"], row, "\n")
    for (i = 2; i <= rows; i++) {
      words = split(row[i], word, " ")
      height[word[1]] = i
      for (j = 2; j <= words; j++) home[word[j]] = word[1]
    }
  }
  FNR == 1 && (own = layer_of(FILENAME)) == "" { complain("it is in no layer") }
  /^#include ("|<rdmio\/)/ && own != "" {
    used = layer_of(($2 ~ /^"/ ? "src/" : "include/") substr($2, 2, length($2) - 2))
    if (used != "" && height[used] > height[own]) complain(own " includes " $2 " of " used)
    if (own ~ /^(engine|c)$/ && used != "" && used != own && $2 ~ /^"/) complain($2 " is not public")
  }
  END { exit failed }'
