#!/usr/bin/env bash
# Usage: kernel_warning.sh LAB
# A line that the kernel logs at the level and in the form of its warnings must fail the run, even
# though the command succeeds.
output=$("$1" --cpus 1 --memory 512 'echo "<4>WARNING: CPU: 0 PID: 1 at a test" >/dev/kmsg' 2>&1)
status=$?
echo "status $status: $output"
[[ $status == 123 && $output == *'reported a fault'*'PID: 1 at a test'* ]]
