# shellcheck shell=bash disable=SC2154
# The part `cost` of scripts/compare: what a message costs on the simulated card, by callgrind.

# count_instructions WORK: leaves the program's own counts in WORK.counts, and in WORK.functions a
# line for each function: its instructions, atomic instructions and system calls, then its name.
count_instructions() {
  local file=$output/cost-$1
  rm -f "$file".callgrind*
  valgrind --quiet --tool=callgrind --instr-atstart=no --collect-atstart=no --collect-bus=yes \
    --collect-systime=yes --compress-strings=no --compress-pos=no \
    --callgrind-out-file="$file.callgrind" "$bin/message_cost" "$1" >"$file.counts"
  mv "$file.callgrind.1" "$file.callgrind"
  awk '
    /^fn=/ { name = substr($0, 4); sub(/\047[0-9]+$/, "", name) }
    /^calls=/ { getline; next } # the next line has the cost of the function that was called
    /^[0-9]/ { instructions[name] += $2; atomics[name] += $3; calls[name] += $4 }
    END {
      for (name in instructions) {
        if (instructions[name] == 0 || name ~ /meter::/) continue
        # The compiler may fold the managers of several std::functions into one.
        if (name ~ /rdmio::sim::/ && name !~ /_M_manager/) { print "compare: the simulator was counted: " name >"/dev/stderr"; exit 1 }
        print instructions[name], atomics[name], calls[name], name
      }
    }' "$file.callgrind" | sort -rn >"$file.functions"
}

# cost_of WORK EXPRESSION: the expression is awk's, of the totals in n[].
cost_of() {
  awk '
    NR == FNR { n[$1] = $2; next }
    { n["instructions"] += $1 }
    $4 == "epoll_wait" { n["epoll"] += $3 }
    $4 !~ /^epoll_wait$|_asynccancel$/ { n[$4 ~ /pthread_|lll_/ ? "locks" : "atomics"] += $2; n["calls"] += $3 }
    END { print '"$2"' }' "$output/cost-$1".{counts,functions}
}

# cost_row TITLE DECIMALS EXPRESSION LIMIT WORK...: shows the worst of the works.
cost_row() {
  local work
  for work in "${@:5}"; do cost_of "$work" "$3"; done | sort -g | awk -v title="$1" -v limit="$4" '
    { value = sprintf("%.'"$2"'f", $1) }
    END { print "| " title " | " value " | " (limit == "" ? "| |" : "≤ " limit " | " (value + 0 <= limit + 0 ? "yes" : "**no**") " |") }'
}

# The counts depend on the compiler and the processor's architecture, and on nothing else.
guard_counts() {
  local recorded=benchmarks/instructions.tsv compiler work count limit status=0
  compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$build/CMakeCache.txt")
  compiler=$("$compiler" -dumpmachine)-$("$compiler" -dumpversion)
  for work in lone lone-into burst burst-into; do
    printf -v count %.0f "$(cost_of $work 'n["instructions"] / n["messages"]')"
    limit=$(awk -v compiler="$compiler" -v work=$work '$1 == compiler && $2 == work { print $3 }' $recorded)
    [[ $limit ]] && ((count * 100 <= limit * 103)) && continue
    echo "compare: '$compiler $work' takes $count instructions, and $recorded has ${limit:-no count}" >&2
    status=1
  done
  return $status
}

list_functions() {
  printf '\n%s\n\n' "Instructions per message, by function: $1 ($output/cost-$1.callgrind)"
  awk -v messages="$(cost_of "$1" 'n["messages"]')" '$1 / messages >= 0.05 {
      share = $1 / messages; sub(/^[0-9]+ [0-9]+ [0-9]+ /, "")
      gsub(/rdmio::(detail::)?|\(anonymous namespace\)::/, ""); if (!/lambda/) sub(/\(.*/, "")
      printf "    %7.1f  %.110s\n", share, $0 }' "$output/cost-$1.functions"
}

# shellcheck disable=SC2016 # the backquotes are Markdown's
part_cost() {
  local works=(lone lone-into burst burst-into) work each='/ n["messages"]'
  for work in "${works[@]}"; do count_instructions "$work"; done
  printf '\n%s\n%s\n' '| Cost of a 64 B message on RDMA | Count | Target | Met |' '|---|--:|---|---|'
  cost_row 'Instructions, alone, with `receive`' 0 "n[\"instructions\"] $each" 400 lone
  cost_row 'Instructions, alone, with `receive_into`' 0 "n[\"instructions\"] $each" 400 lone-into
  cost_row 'Instructions, in a burst, with `receive`' 0 "n[\"instructions\"] $each" 120 burst
  cost_row 'Instructions, in a burst, with `receive_into`' 0 "n[\"instructions\"] $each" 120 burst-into
  [[ $wants_cost == guard ]] || { count_instructions striped &&
    cost_row 'Instructions for each MiB of large messages on 8 rails' 0 "n[\"instructions\"] $each / 16" '' striped; }
  cost_row 'Heap allocations' 2 "n[\"allocations\"] $each" 0 "${works[@]}"
  cost_row 'Atomic instructions in locks' 2 "n[\"locks\"] $each" 0 "${works[@]}"
  cost_row 'Other atomic read-modify-writes' 2 "n[\"atomics\"] $each" '' "${works[@]}"
  cost_row 'System calls, but for the next row' 2 "n[\"calls\"] $each" 0 "${works[@]}"
  cost_row 'The periodic `epoll_wait`, at a message each µs' 3 "n[\"epoll\"] $each" '' lone
  cost_row 'Work requests, alone' 2 "n[\"work_requests\"] $each" 1 lone lone-into
  cost_row 'Signalled share of inline sends' 4 'n["signalled"] / n["inlined"]' 0.0625 lone lone-into
  cost_row 'Polls that found nothing, and are counted above' 2 "n[\"empty_polls\"] $each" '' "${works[@]}"
  [[ ! $by_function ]] || for work in "${works[@]}"; do list_functions "$work"; done
}
