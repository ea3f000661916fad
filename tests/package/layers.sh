#!/usr/bin/env bash
# Checks that scripts/lib/layers.sh passes a clean tree, and names each upward include.
set -euo pipefail
check=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../../scripts/lib/layers.sh
tree=$(mktemp -d -t rdmio-layers.XXXXXX)
trap 'rm -rf "$tree"' EXIT

fail() {
  echo "layers: $1" >&2
  exit 1
}

mkdir -p "$tree"/{src/base,src/loop,include/rdmio}
echo '#include "base/text.hpp"' >"$tree/src/loop/reactor.cpp"
echo '#include <rdmio/error.hpp>' >"$tree/include/rdmio/task.hpp"
"$check" "$tree" || fail "a clean tree is refused"

# expect_refusal FILE INCLUDED
expect_refusal() {
  local said
  echo "#include $2" >"$tree/$1"
  ! said=$("$check" "$tree") || fail "$1 may include $2"
  [[ $said == "$1:1: base includes $2 of loop" ]] || fail "the wrong complaint about $1: $said"
  rm "$tree/$1"
}
expect_refusal src/base/text.cpp '"loop/reactor.hpp"'
expect_refusal include/rdmio/error.hpp '<rdmio/task.hpp>'
