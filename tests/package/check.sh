#!/usr/bin/env bash
# Installs the build, then builds and runs a program against it outside the checkout.
# Usage: check.sh CMAKE BUILD_FOLDER COMPILER HAS_COMMAND
set -euo pipefail
cmake=$1 build=$2 compiler=$3 has_command=$4
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
scratch=$(mktemp -d -t rdmio-package.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "package: $1" >&2
  exit 1
}

"$cmake" --install "$build" --prefix "$scratch/first" >/dev/null
mv first prefix # the package must work wherever it is put
if grep -rlF -e "$build" -e "$(realpath "$here/../..")/" --include='*.cmake' prefix; then
  fail "these installed files refer to the checkout or the build"
fi
if ((has_command)); then
  [[ $(prefix/bin/rdmio --version) == 'rdmio '[0-9]* ]] || fail "bin/rdmio gives no version"
fi

cp -r "$here/consumer" .
"$cmake" -S consumer -B built -DCMAKE_PREFIX_PATH="$scratch/prefix" -DCMAKE_CXX_COMPILER="$compiler"
grep -qF "rdmio_DIR:PATH=$scratch/prefix/" built/CMakeCache.txt || fail "another rdmio was found"
"$cmake" --build built
output=$(built/consumer)
[[ $output == 'hello from the installed package' ]] || fail "the program printed '$output'"

# includes_verbs HEADER
includes_verbs() {
  "$compiler" -std=c++23 -Iprefix/include -M -x c++ "prefix/include/$1" >headers ||
    fail "<$1> does not compile"
  grep -qE '/(infiniband|rdma|rdmio/verbs)[/.]' headers
}
includes_verbs rdmio/verbs.hpp || fail "the search for verbs headers finds none in <rdmio/verbs.hpp>"
! includes_verbs rdmio/rdmio.hpp || fail "<rdmio/rdmio.hpp> includes a verbs header"
