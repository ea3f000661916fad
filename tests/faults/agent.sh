#!/usr/bin/env bash
# Usage: agent.sh GUEST [PROGRAM ARGUMENT...]
# Runs the commands that the fault tests leave for this guest in the shared folder, beside PROGRAM if
# there is one. The folder still works when the links are cut.
set -u
jobs=${LAB_SHARED:?run this only through scripts/lab}/$1

run_jobs() {
  local number job silent
  exec {silent}<> <(:) # reading it waits without the cost of a new process
  for ((number = 0; ; number++)); do
    job=$jobs-$number
    until [[ -e $job.command ]]; do read -r -t 0.05 -u "$silent"; done
    {
      (eval "$(<"$job.command")")
      echo "status $?"
    } &>"$job.output" &
  done
}

# Now, because Soft-RoCE can fail a queue pair that sends while its link changes discipline.
for link in /sys/class/net/{roce,iwarp}*; do
  echo "qdisc add dev ${link##*/} root netem limit 100000"
done | tc -batch - || exit

run_jobs &
shift
if (($#)); then "$@"; else wait; fi
