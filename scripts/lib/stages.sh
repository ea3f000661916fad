# shellcheck shell=bash
# Runs the steps of a script as named, timed stages.

stage_results=()
stages_failed=0

# stage NAME COMMAND...: returns the command's status. As in any condition, `set -e` does not apply
# inside a function given as the command.
stage() {
  local start=$SECONDS status=0 verdict=ok
  echo "==> $1"
  "${@:2}" || status=$?
  ((status == 0)) || verdict=FAILED stages_failed=1
  stage_results+=("$(printf '%-6s %5d s  %s' $verdict $((SECONDS - start)) "$1")")
  echo "<== ${stage_results[-1]}"
  return $status
}

# leave_out NAME REASON: lists a stage that has neither passed nor failed.
leave_out() {
  stage_results+=("$(printf '%-14s  %s (%s)' 'NOT RUN' "$1" "$2")")
  echo "<== ${stage_results[-1]}"
}

# Lists the stages, and fails if any of them did.
finish_stages() {
  printf '%s\n' '' "${stage_results[@]}"
  printf '%-6s %5d s\n' total $SECONDS
  return $stages_failed
}
