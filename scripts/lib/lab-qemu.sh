# shellcheck shell=bash disable=SC2154
# Starts and stops the guests of scripts/lab, which sets job, image, folder, cpus, memory,
# roce_links and deadline. A guest's role is main or peer.

declare -A guests=() # role -> process id

# The kernel prints warnings and worse on the console, and ends the guest at an oops. A busy host
# can stall a guest at any time, so the kernel's checks of its own timing are off.
kernel_options='console=ttyS0 loglevel=5 oops=panic panic=-1 mitigations=off'
kernel_options+=' no_timer_check nowatchdog tsc=reliable rcupdate.rcu_cpu_stall_suppress=1'
# The kernel patches its own code all through the boot, and under emulation another processor can run
# a stale breakpoint from that. So the others start when the guest is ready.
kernel_options+=' maxcpus=1'

# Programs have every instruction that QEMU knows. What is off only slows the emulator: copying with
# `rep movsb`, a fifth level of page tables, and checks on each access to memory.
processor=max,-erms,-la57,-smap,-smep,-pku,-pks,-mpx

# add_share TAG FOLDER [OPTION]: appends to the caller's `options`.
add_share() {
  options+=(-fsdev "local,id=$1,path=${2//,/,,},security_model=none,multidevs=remap${3:+,$3}"
    -device "virtio-9p-pci,fsdev=$1,mount_tag=$1")
}

# add_links ROLE: a cable for each device, as a Unix socket on which the peer listens.
add_links() {
  local link server=off host=1
  [[ $1 == main ]] || server=on host=2
  for ((link = 0; link <= roce_links; ++link)); do
    options+=(-netdev "stream,id=link$link,server=$server,addr.type=unix,addr.path=link$link"
      -device "virtio-net-pci,netdev=link$link,mac=02:00:00:00:0$link:0$host,speed=10000,romfile=")
  done
}

start_guest() {
  local role=$1
  local options=(-accel 'tcg,thread=multi' -cpu "$processor" -smp "$cpus" -m "$memory"
    -nodefaults -no-user-config -display none -no-reboot -serial "file:$role/console"
    -kernel "$image/kernel" -initrd "$image/initrd" -append "$kernel_options lab_role=$role")
  add_share root / readonly=on
  add_share job .
  add_share folder "$folder"
  if [[ -d $job/peer ]]; then add_links "$role"; else options+=(-nic none); fi

  # Paths are relative to the job's folder, since that of a socket must be short. The parent-death
  # signal ends the guest even if this script is killed.
  env --chdir="$job" setpriv --pdeathsig KILL qemu-system-x86_64 "${options[@]}" \
    </dev/null &>"$job/$role/qemu" &
  guests[$role]=$!
}

guests_may_go_on() {
  local guest
  for guest in "${guests[@]}"; do kill -0 "$guest" 2>/dev/null || return 1; done
  ((SECONDS < deadline))
}

wait_for_links() {
  while [[ ! -S $job/link$roce_links ]] && guests_may_go_on; do sleep 0.1; done
}

# Also waits until all their output has been copied.
stop_guests() {
  local running guest
  running=$(jobs -pr)
  for guest in "${guests[@]}"; do
    if grep -qx "$guest" <<<"$running"; then kill -KILL "$guest" || true; fi
  done
  wait
} 2>/dev/null

# kernel_faults ROLE: prints the console from its first fault on, and fails if there is none.
kernel_faults() {
  # Process 1 fails when the guest cannot be set up. The panic that follows is no kernel bug.
  awk '/Kernel panic.*Attempted to kill init/ && !found { exit }
       /BUG:|kernel BUG|WARNING:|Oops|Kernel panic/ { found = 1 }
       found && lines++ < 150 { sub(/\r$/, ""); print }
       END { exit !found }' "$job/$1/console"
}

# last_words ROLE: prints what QEMU and the guest said about an early end.
last_words() {
  sed '/Attempted to kill init/,$d; s/\r$//' "$job/$1/console" | tail --lines=20
  cat "$job/$1/qemu"
}
