#!/usr/bin/env bash
# Usage: demo-exchange.sh RDMIO_COMMAND [TITLE URL]...
# Serves each URL in turn, and pings and measures it from a second process.
set -euo pipefail
rdmio=$1
shift

show() {
  echo "\$ rdmio $*"
  "$rdmio" "$@"
}

exchange() (
  printf '\n== %s\n$ rdmio serve %s &\n' "$1" "$2"
  exec {from_server}< <(exec "$rdmio" serve "$2")
  server=$!
  trap 'kill "$server" 2>/dev/null || true' EXIT
  if ! read -r -t 60 -u "$from_server" line || [[ $line != 'listening on '* ]]; then
    echo "demo: the server did not start on $2" >&2
    exit 1
  fi
  echo "$line"
  url=${line#listening on }
  cat <&"$from_server" & # a server that says more must not block

  show ping "$url" --count 3 --size 64
  show ping "$url" --count 3 --size 1M
  for test in latency rate bandwidth; do show bench $test "$url" --seconds 1; done
)

while (($#)); do
  exchange "$1" "$2"
  shift 2
done
