#!/usr/bin/env bash
# Checks that the manual names all of the public API, and that its relative links lead somewhere.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
status=0

complain() {
  echo "$1" >&2
  status=1
}

# As GitHub makes them from the headings.
anchors_of() { sed -nE '/^#+ /{ s/^#+ //; s/[^[:alnum:] _-]//g; s/ /-/g; s/.*/\L&/p }' "$1"; }

# The simulator and the verbs layer have pages of their own.
headers=()
for header in include/rdmio/*.hpp include/rdmio/{engine,rpc}/*.hpp; do
  [[ $header == */sim.hpp ]] || headers+=("$header")
done
names=$(awk -f tests/docs/names.awk "${headers[@]}")
while read -r page name; do
  grep -qF "\`$name\`" "docs/$page.md" || complain "docs/$page.md does not name \`$name\`"
done <<<"$names"

links=$(grep -noE '\]\([^): ]+\)' ./*.md docs/*.md)
while IFS=: read -r page line link; do
  link=${link:2:-1}
  file=${link%%#*}
  target=$page
  [[ ! $file ]] || target=$(dirname "$page")/$file
  if [[ ! -e $target ]]; then
    complain "$page:$line: there is no $file"
  elif [[ $link == *'#'* ]] && ! grep -qxF -- "${link#*#}" <<<"$(anchors_of "$target")"; then
    complain "$page:$line: $target has no heading for #${link#*#}"
  fi
done <<<"$links"

for page in docs/*.md; do
  grep -qF "]($page)" README.md || complain "README.md has no link to $page"
done
exit $status
