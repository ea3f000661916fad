# shellcheck shell=bash disable=SC2154,SC2034
# Has programs take turns, and prints the rows of scripts/compare.

declare -A entry=() title=() best_rate=()
entered=() any_failed=0

# enter NAME TITLE PROGRAM SIZE ARGUMENT...: adds a run_PROGRAM to the next race.
enter() {
  entered+=("$1")
  title[$1]=$2 entry[$1]=${*:3}
}

# run_once NAME: sets sample. A second try covers a port that was taken.
run_once() {
  local words count rate=${best_rate[$1]-0}
  read -ra words <<<"${entry[$1]}"
  count=$((rate * milliseconds / 1000))
  ((rate > 0)) || count=$((words[1] > 16384 ? 5 : 200))
  ((count >= 5)) || count=5
  for _ in 1 2; do
    port=$((20000 + (port + 1) % 10000))
    sample=$("run_${words[0]}" "${words[@]:1}" 2>"$scratch/errors") || continue
    [[ $sample ]] || continue
    printf -v rate %.0f "${sample%% *}"
    ((rate <= ${best_rate[$1]-0})) || best_rate[$1]=$rate
    return 0
  done
  printf '%s\n' "compare: ${title[$1]} failed:" "$(tail -n 5 "$scratch/errors")" >&2
  any_failed=1
  return 1
}

# Runs all that were entered once in each round, forwards and backwards in turn. A trial tells those
# that cannot run for a time how many messages to move. One that fails is left with no samples.
race() {
  local round index name running=()
  best_rate=()
  for name in "${entered[@]}"; do
    : >"$scratch/$name.samples"
    if [[ ${entry[$name]} =~ ^(rdmio|ring|copy|sockperf|peer) ]] || run_once "$name"; then running+=("$name"); fi
  done
  for ((round = 0; round < pairs; ++round)); do
    for index in "${!running[@]}"; do
      name=${running[round % 2 ? -1 - index : index]}
      ((round == 0)) || [[ -s $scratch/$name.samples ]] || continue
      if run_once "$name"; then echo "$sample" >>"$scratch/$name.samples"; else : >"$scratch/$name.samples"; fi
    done
  done
  entered=()
}

# figures MEASURE TARGET OURS PEER...: see figures.awk.
figures() {
  local name files=()
  for name in "${@:3}"; do files+=("$scratch/$name.samples"); done
  read -r _ size _ <<<"${entry[$3]}"
  awk -v measure="$1" -v target="$2" -v size="$size" -f scripts/lib/compare/figures.awk "${files[@]}"
}

print_heading() {
  printf '\n%s\n%s\n' '| Work | rdmio | Beside | Its figure | Ratio (least to greatest) | Target | Met |' \
    '|---|--:|---|--:|---|---|---|'
}

# row TITLE MEASURE TARGET OURS PEER...: compares with the peer whose median is best. Sets our_value
# and their_value, which are plain numbers.
row() {
  local peer ours theirs ratio target met
  IFS='|' read -r peer our_value their_value ours theirs ratio target met < <(figures "${@:2}") || true
  if [[ ! $peer ]]; then
    echo "| $place $1 | | | | **a run failed** | | |"
    return
  fi
  [[ $met != no ]] || met='**no**'
  echo "| $place $1 | $ours | ${title[$peer]} | $theirs | $ratio | $target | $met |"
}
