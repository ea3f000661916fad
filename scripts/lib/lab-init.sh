#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It loads the drivers, takes the host's files as a read-only root, and
# hands over to lab-guest.sh. A failure here ends the guest, with the reason on its console.
set -e
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

# share TAG FOLDER OPTIONS
share() {
  mkdir -p "$2"
  mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

share root /host ro,cache=loose
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs -o mode=755 tmpfs /host/run
share job /host/run/lab cache=none
exec switch_root /host /bin/bash /run/lab/lab-guest.sh
