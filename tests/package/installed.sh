#!/usr/bin/env bash
# Makes the .deb and unpacks it elsewhere, then builds programs against it with CMake and pkg-config.
# shellcheck source=tests/package/common.sh
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/common.sh"

"${cmake%/*}/cpack" --config "$build/CPackConfig.cmake" -B deb
depends=$(dpkg-deb --field deb/rdmio_*.deb Depends)
for package in libibverbs1 librdmacm1 libstdc++6 libibverbs-dev librdmacm-dev ibverbs-providers; do
  [[ " $depends," == *" $package"[,\ ]* ]] || fail "the .deb does not depend on $package: $depends"
done
dpkg-deb --extract deb/rdmio_*.deb unpacked
mv unpacked/usr prefix # the package must work wherever it is put
if grep -rlF -e "$build" -e "$checkout/" --include='*.cmake' --include='*.pc' prefix; then
  fail "these installed files refer to the checkout or the build"
fi
[[ $(prefix/bin/rdmio --version) == "rdmio $(dpkg-deb --field deb/rdmio_*.deb Version)" ]] ||
  fail "bin/rdmio does not give the package's version"

"$cmake" -S consumer -B built -DCMAKE_PREFIX_PATH="$scratch/prefix" -DCMAKE_CXX_COMPILER="$compiler"
grep -qF "rdmio_DIR:PATH=$scratch/prefix/" built/CMakeCache.txt || fail "another rdmio was found"
"$cmake" --build built
check_programs built
check_pkg_config "$scratch/prefix"
read -ra flags < <(pkg-config --cflags --libs rdmio-c)
cc -std=c99 -pedantic-errors "$checkout/examples/engine.c" "${flags[@]}" -o plain/engine_c
LD_LIBRARY_PATH=$(pkg-config --variable=libdir rdmio-c) plain/engine_c || fail "the C example has failed"
! nm --dynamic --defined-only "$(find prefix -name librdmio_c.so.1)" | grep -viE ' rdmio_\w+(@|$)' ||
  fail "librdmio_c exports more than its C API"

# includes_verbs HEADER
includes_verbs() {
  "$compiler" -std=c++23 -Iprefix/include -M -x c++ "prefix/include/$1" >headers ||
    fail "<$1> does not compile"
  grep -qE '/(infiniband|rdma|rdmio/verbs)[/.]' headers
}
includes_verbs rdmio/verbs.hpp || fail "the search for verbs headers finds none in <rdmio/verbs.hpp>"
! includes_verbs rdmio/rdmio.hpp || fail "<rdmio/rdmio.hpp> includes a verbs header"
