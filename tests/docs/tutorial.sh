#!/usr/bin/env bash
# tutorial.sh PROGRAMS PAGE: runs the tutorial's programs, and compares what they print with the page.
set -euo pipefail
programs=$1 page=$2

exec {listening}< <(exec "$programs" server 127.0.0.1:0)
server=$!
trap 'kill "$server"' EXIT
read -r -u "$listening" _ _ address

# check NAME [ARGUMENT]
check() {
  local shown printed
  shown=$(grep -A1 -xF "\$ ./$1" "$page" | tail -n 1)
  printed=$("$programs" "$@")
  [[ $printed == "$shown" ]] || { echo "$1 printed '$printed', and $page shows '$shown'" >&2 && false; }
}

check client "$address"
check bulk "$address"
check window
