#!/usr/bin/env bash
# Fails if the shared LIBRARY exports a name that the public headers do not declare.
set -euo pipefail
library=$1
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../.."

fail() {
  echo "exports: $1" >&2
  exit 1
}

# Without the parameters, where a public function may name a class of src/. The statics in the
# standard library's inline functions are meant to be shared.
names=$(nm --dynamic --defined-only "$library" | awk '!/ [uV] _Z(GV)?Z(NK?)?St/ { print $3 }' |
  c++filt --no-params)
grep -q '^rdmio::listen$' <<<"$names" || fail "rdmio::listen is not exported"
# c++filt cannot read all of clang's names.
! grep -vE '^([a-z -]+ (for|to) )?rdmio::|^_ZNK?5rdmio' <<<"$names" || fail "these are not rdmio's"

classes=$(grep -rhoP '^(class|struct) \K\w+(?= (final|:|\{))' src --exclude-dir={cli,sim})
! grep -wFe "rdmio::detail::${classes//$'\n'/$'\n'rdmio::detail::}" <<<"$names" ||
  fail "these name a class of src/"
! grep -oP 'rdmio::\K[\w:]+' <<<"$names" | grep -oP '\w+' | sort -u |
  grep -vxFf <(grep -rhoP '\w+' include) || fail "no public header has these names"
