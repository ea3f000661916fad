# shellcheck shell=bash disable=SC2034
# For scripts that are called with CMAKE BUILD_FOLDER COMPILER. Leaves them in a folder outside the
# checkout, with a user's project in consumer/.
set -euo pipefail
cmake=$1 build=$2 compiler=$3
checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
scratch=$(mktemp -d -t rdmio-package.XXXXXX)
server=
trap '[[ ! $server ]] || kill "$server"; rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "package: $1" >&2
  exit 1
}

# The README's server is moved to the loopback, and to a port that is free.
prepare_consumer() {
  local example
  exec {listening}< <(exec "$build/bin/rdmio" serve tcp://127.0.0.1:0)
  server=$! # keeps the port until it is needed
  read -r -u "$listening" address
  address=${address##*/}
  cp -r "$checkout/tests/package/consumer" .
  cp "$checkout/examples/simulated_card.cpp" consumer
  example=$(awk '/^```/ && inside { exit } inside; /^```cpp/ { inside = 1 }' "$checkout/README.md")
  [[ $example == *0.0.0.0:7471* ]] || fail "the README's first example no longer listens on 0.0.0.0:7471"
  echo "${example//0.0.0.0:7471/$address}" >consumer/readme.cpp
}

# check_echo PROGRAM: it is the README's example. It runs until the next check.
check_echo() {
  kill "$server"
  # `wait` knows only the newest process substitution.
  tail --pid="$server" --sleep-interval=0.05 --follow /dev/null
  "$1" &
  server=$!
  "$build/bin/rdmio" ping "$address?retry=true&timeout=60s" --size 1M || fail "$1 does not echo"
}

# check_programs FOLDER
check_programs() {
  check_echo "$1/readme"
  "$1/simulated" || fail "$1/simulated has failed"
}

# check_pkg_config PREFIX: uses the objects of the consumer's build in built/.
check_pkg_config() {
  local flags objects=built/CMakeFiles
  export PKG_CONFIG_PATH
  PKG_CONFIG_PATH=$(dirname "$(find "$1" -name rdmio.pc)")
  mkdir plain
  read -ra flags < <(pkg-config --cflags --libs rdmio)
  flags+=("-Wl,-rpath,$(pkg-config --variable=libdir rdmio)")
  "$compiler" -std=c++23 consumer/readme.cpp "${flags[@]}" -o plain/readme
  read -ra flags < <(pkg-config --libs rdmio-sim)
  flags+=("-Wl,-rpath,$(pkg-config --variable=libdir rdmio)")
  "$compiler" $objects/simulated.dir/simulated_card.cpp.o "${flags[@]}" -o plain/simulated
  check_programs plain
}

prepare_consumer
