#!/usr/bin/env bash
# What a user's compiler and sanitizer say to mistakes, against the library as it was built.
# Called with LIBRARY COMPILER CLANG.
set -euo pipefail
library=$1 compiler=$2 clang=$3
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
include=-I$here/../../include
scratch=$(mktemp -d -t rdmio-mistakes.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export LC_ALL=C

fail() {
  echo "mistakes: $1" >&2
  cat said >&2
  exit 1
}

for header in rdmio.hpp rpc.hpp sim.hpp verbs.hpp; do
  ! "$compiler" -std=c++20 "$include" -fsyntax-only -xc++ - <<<"#include <rdmio/$header>" 2>said ||
    fail "<rdmio/$header> compiles as C++20"
  [[ $(grep -c 'error: ' said) == 1 && $(<said) == *-std=c++23* ]] ||
    fail "<rdmio/$header> does not give one error that names C++23"
done

# expect_warnings COMPILER COUNT
expect_warnings() {
  "$1" -std=c++23 "$include" -fsyntax-only -xc++ - 2>said <<'PROGRAM'
#include <rdmio/rdmio.hpp>
rdmio::task<> drop(rdmio::loop& loop, rdmio::connection& peer, rdmio::remote_window there) {
  peer.try_send("x");
  peer.send("x");
  loop.run(peer.flush());
  co_await peer.send("x");
  co_await peer.receive();
  co_await peer.write(std::string_view("x"), there).timeout(std::chrono::seconds(1));
  (void)co_await peer.close();
}
PROGRAM
  (($(grep -c 'warning: ignoring' said) >= $2)) || fail "$1 does not warn of $2 dropped results"
}
# g++ does not look at what a co_await gives.
expect_warnings "$compiler" 3
expect_warnings "$clang" 6

"$compiler" -std=c++23 -fsanitize=address "$include" "$here/returned_buffers.cpp" "$library" \
  -Wl,-rpath,"${library%/*}" -lrdmacm -libverbs -lssl -lcrypto -o returned_buffers
./returned_buffers none 2>said || fail "a program without a mistake has failed"
for mistake in touch touch_after_reuse touch_message touch_one_of_many send receive_into expose; do
  ! ./returned_buffers $mistake 2>said || fail "$mistake has gone unnoticed"
  grep -qE 'AddressSanitizer: (use-after-poison|heap-use-after-free)' said ||
    fail "$mistake has failed without the sanitizer's report"
done

# And nothing to a program without one. The build's own flags turn some warnings off.
"$compiler" -std=c++23 -O2 -Wall -Wextra -Werror "$include" -c -o /dev/null \
  "$here/../../examples/replicated_store.cpp" 2>said || fail "a user's program gets warnings"
