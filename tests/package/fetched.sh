#!/usr/bin/env bash
# Builds programs that fetch rdmio from a git URL as a shared library, and then installs that.
# shellcheck source=tests/package/common.sh
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/common.sh"

# A repository of its own has the changes that are not committed yet. Without the folders of tests and
# examples, an attempt to build them fails.
unset "${!GIT_@}"
git init --quiet --initial-branch=main origin
cp -r "$checkout"/{CMakeLists.txt,LICENSE,cmake,include,src} origin
git -C origin add .
git -C origin -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false \
  commit --quiet --no-verify --message=rdmio

"$cmake" -S consumer -B built -G Ninja -DCMAKE_CXX_COMPILER="$compiler" -DBUILD_SHARED_LIBS=ON \
  -DFETCH_FROM="file://$scratch/origin"
"$cmake" --build built --target help >targets
! grep rdmio_command targets || fail "fetching rdmio builds the command"
"$cmake" --install built --prefix "$scratch/prefix"
[[ ! -e prefix ]] || fail "fetching rdmio adds to what the project installs"

"$cmake" built -DRDMIO_INSTALL=ON
"$cmake" --build built --parallel 1 # other tests run beside this one
check_programs built

"$cmake" --install built --prefix "$scratch/prefix" >/dev/null
library=$(find "$scratch/prefix" -name librdmio.so)
"$checkout/tests/package/exports.sh" "$library"
rm -r built/_deps
check_pkg_config "$scratch/prefix"
for program in plain/*; do
  [[ $(ldd "$program") == *"librdmio.so."*" => $scratch/prefix/"* ]] || fail "$program does not load librdmio.so"
done

# accepts VERSION: the consumer's compiler is already known, so this is quick.
accepts() {
  "$cmake" built -DFETCH_FROM= -DCMAKE_PREFIX_PATH="$scratch/prefix" -DWANTED="$1" &>/dev/null
}
version=$(pkg-config --modversion rdmio)
minor=${version%.*}
[[ $(readelf --dynamic "$library") == *"soname: [librdmio.so.$minor]"* ]] ||
  fail "the SONAME of $version does not end in $minor"
for wanted in "$minor" "$version" 0.1; do
  accepts "$wanted" || fail "find_package(rdmio $wanted) refuses $version"
done
for wanted in 0.0 "0.1;EXACT" "0.1...<0.2" "${minor%.*}.$((${minor#*.} + 1))"; do
  ! accepts "$wanted" || fail "find_package(rdmio $wanted) accepts $version"
done
