# shellcheck shell=bash
# Runs work in the processor time that a script's own stages leave over.

# start_spare_work COMMAND...: runs these shell commands in order, in the background.
start_spare_work() {
  spare_commands=("$@")
  spare_folder=$(mktemp -d -t rdmio-spare.XXXXXX) || return
  export -f do_spare_work
  # Linux may share time between sessions first, and some tests start sessions of their own. So the
  # work needs one too, with the least weight.
  setsid chrt --idle 0 bash -c 'do_spare_work "$@"' spare "$spare_folder" "$@" </dev/null &
  spare_worker=$!
  trap 'kill -- "-$spare_worker" 2>/dev/null; rm -rf "$spare_folder"' EXIT
}

do_spare_work() {
  local folder=$1 number=0 command
  { echo 19 >/proc/self/autogroup; } 2>/dev/null
  for command in "${@:2}"; do
    bash -c "$command" &>"$folder/$number.log"
    echo $? >"$folder/$number.status"
    number=$((number + 1))
  done
}

# finish_spare_work COMMAND: waits for that one, prints its output and returns its status.
finish_spare_work() {
  local number stem
  for number in "${!spare_commands[@]}"; do
    [[ ${spare_commands[number]} != "$1" ]] || stem=$spare_folder/$number
  done
  while [[ ! -s $stem.status ]] && kill -0 "$spare_worker" 2>/dev/null; do sleep 0.2; done
  cat "$stem.log" && [[ -s $stem.status ]] && return "$(<"$stem.status")"
}
