#!/usr/bin/env bash
# Usage: tidy.sh BUILD_FOLDER SOURCE...   (from the top of the checkout)
#
# clang-tidy spends much of its time parsing the headers of the standard library and GoogleTest, so this
# joins the sources of a folder into one translation unit. Their text is pasted, not included,
# because the static analyzer and several checks look only at the main file. Sources whose names
# clash go into further units.
set -uo pipefail

# So that the last unit to finish leaves no processor idle for long.
most_sources_per_unit=24
# How far the static analyzer follows each function. With its default, 225,000 steps, the branches
# of GoogleTest's assertions cost it about 3 s for each test.
analyzer_steps=5000
analyzer_steps_in_tests=500

# Prints the include paths and macros of all the sources, one word a line.
flags_of() {
  local source command words word previous=
  for source; do
    command=$(jq -r --arg file "$PWD/$source" 'first(.[] | select(.file == $file)).command' \
      "$build/compile_commands.json")
    [[ $command ]] || { echo "$source: error: no CMake target builds this file" >&2 && return 1; }
    mapfile -t words < <(xargs printf '%s\n' <<<"$command")
    for word in "${words[@]}"; do
      [[ $previous == -isystem ]] && echo "-isystem$word"
      [[ $word == -[ID]* ]] && echo "$word"
      previous=$word
    done
  done | awk '!seen[$0]++'
}

# Writes the sources to $unit, and the number of lines before each to $unit.map.
join_sources() {
  local source
  : >"$unit" && : >"$unit.map"
  for source; do
    # A change to a macro makes readability-duplicate-include forget the includes that it has seen.
    printf '#undef RDMIO_NEXT_SOURCE\n#define RDMIO_NEXT_SOURCE\n' >>"$unit"
    echo "$(wc -l <"$unit") $source" >>"$unit.map"
    cat "$source" >>"$unit"
  done
}

# Turns places in $unit into places in the sources.
relocate() {
  awk -v unit="$unit:" '
    NR == FNR { before[++count] = $1; name[count] = $2; next }
    /^[0-9]+ warnings? generated/ { next }
    index($0, unit) == 1 {
      rest = substr($0, length(unit) + 1); line = rest + 0; sub(/^[0-9]+/, "", rest)
      for (i = count; i > 1 && before[i] >= line; i--);
      $0 = name[i] ":" line - before[i] rest
    }
    { sub(/^ *[0-9]* \| /, "    "); print }' "$unit.map" -
}

# Prints the findings in the sources, which share a folder, and fails if there are any.
check() {
  local unit=$build/units/$BASHPID.cpp steps=$analyzer_steps start=$SECONDS status=0
  local joined=("$@") rest=() kept flags listing errors findings source
  listing=$(flags_of "$@") || return
  mapfile -t flags <<<"$listing"
  # Warnings are left to the builds: here one source's names would shadow another's.
  flags+=(-std=c++23 -w -iquote "${1%/*}")
  [[ $1 == tests/* ]] && steps=$analyzer_steps_in_tests

  # Sources whose names clash are known by the compiler's errors.
  while true; do
    join_sources "${joined[@]}"
    status=0
    findings=$(clang-tidy-19 --quiet --load="$build/tidy-scope.so" --config-file=.clang-tidy "$unit" -- \
      "${flags[@]}" -ferror-limit=0 -Xclang -analyzer-config -Xclang "max-nodes=$steps" 2>&1 | relocate) || status=1
    errors=$(grep -F '[clang-diagnostic-' <<<"$findings")
    if [[ ! $errors ]] || ((${#joined[@]} == 1)); then break; fi
    kept=("${joined[0]}")
    for source in "${joined[@]:1}"; do
      if grep -q "^$source:[0-9:]* error" <<<"$errors"; then rest+=("$source"); else kept+=("$source"); fi
    done
    # With nobody to blame, the last one goes.
    if ((${#kept[@]} == ${#joined[@]})); then rest+=("${kept[-1]}") && unset 'kept[-1]'; fi
    joined=("${kept[@]}")
  done

  printf '%4d s  %s: %d of %d sources\n%s' $((SECONDS - start)) "${1%/*}" ${#joined[@]} $# \
    "${findings:+$findings$'\n'}"
  ((${#rest[@]} == 0)) || check "${rest[@]}" || status=1
  return $status
}

# Prints the sources of one unit on each line, the largest unit first.
plan_units() {
  wc -c "$@" | awk -v most=$most_sources_per_unit -v programs=" $(grep -l '^int main(' "$@" | xargs) " '
    $2 == "total" { next }
    { folder = $2; sub("/[^/]*$", "", folder); key = folder ":" int(seen[folder] / most); seen[folder]++
      if (index(programs, " " $2 " ") && mains[folder]++) key = $2 # two cannot share a unit
      size[key] += $1; names[key] = names[key] " " $2 }
    END { for (key in size) print size[key] names[key] }' | sort -rn | cut -d ' ' -f 2-
}

build_plug_in() {
  [[ $build/tidy-scope.so -nt scripts/lib/tidy-scope.cc ]] ||
    clang++-19 -std=c++17 -shared -fPIC -isystem "$(llvm-config-19 --includedir)" \
      scripts/lib/tidy-scope.cc -o "$build/tidy-scope.so"
}

if [[ $1 == --unit ]]; then
  build=$2
  check "${@:3}"
else
  build=$(realpath "$1")
  build_plug_in && rm -rf "$build/units" && mkdir "$build/units" &&
    plan_units "${@:2}" | xargs -L 1 -P "$(nproc)" "$0" --unit "$build"
fi
