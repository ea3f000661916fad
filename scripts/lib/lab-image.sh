#!/usr/bin/env bash
# Makes sure that the lab's kernel and initial RAM disk are in the cache, and prints their folder.
# The Debian packages used here are unpacked, never installed, so this needs no root and adds no
# kernel to the machine.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
lib=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=scripts/lib/debian.sh
source "$lib/debian.sh"

series=6.12
# With ib_uverbs after rdma_ucm, removing a device would block before programs hear of it.
modules=(virtio_pci virtio_net 9pnet_virtio 9p overlay dummy veth sch_netem
  crc32_generic crc32c_generic ib_uverbs rdma_ucm rdma_rxe siw)

# dependency_of PACKAGE PATTERN
dependency_of() {
  LC_ALL=C apt-cache -c apt/config depends "$1" | sed -n 's/^ *Depends: //p' | grep -m 1 -e "$2"
}

# Unpacks into root/, and sets release to the kernel's `uname -r`.
unpack_packages() {
  local kernel headers common kbuild deb
  kernel=$(dependency_of "linux-image-$series-amd64" '^linux-image-') || {
    echo "lab: apt has no linux-image-$series-amd64; it is in Debian's bookworm-security" >&2
    return 1
  }
  release=${kernel#linux-image-}
  headers=linux-headers-$release
  common=$(dependency_of "$headers" -common)
  kbuild=$(dependency_of "$headers" -kbuild)
  apt-get -c apt/config -qq download \
    "$kernel" "$headers" "$common" "$kbuild" "linux-source-$series" busybox-static
  for deb in ./*.deb; do dpkg-deb --extract "$deb" root; done
}

# Debian's kernel has Soft-RoCE but leaves out Soft-iWARP.
build_siw() {
  local headers=root/usr/src/linux-headers-$release
  tar -xf "root/usr/src/linux-source-$series.tar.xz" --strip-components=4 \
    "linux-source-$series/drivers/infiniband/sw/siw"
  sed -i "s|/usr/src/|$PWD/root/usr/src/|" "$headers/Makefile"
  make -s -j "$(nproc)" -C "$headers" M="$PWD/siw" CONFIG_RDMA_SIW=m \
    CONFIG_DEBUG_INFO_BTF_MODULES= modules
  strip --strip-debug -o "root/lib/modules/$release/siw.ko" siw/siw.ko
  depmod --basedir root "$release"
}

# Modules are numbered in the order of loading, and stored unpacked to spare the emulator.
build_initrd() {
  local file number=100
  install -D root/bin/busybox initrd/bin/busybox
  install "$lib/lab-init.sh" initrd/init
  mkdir initrd/modules
  modprobe --config /dev/null --dirname root --set-version "$release" --show-depends \
    --all "${modules[@]}" | awk '$1 == "insmod" && !listed[$2]++ { print $2 }' >load-order
  while read -r file; do
    xz --decompress --stdout --force "$file" >"initrd/modules/$number-$(basename "$file" .xz)"
    number=$((number + 1))
  done <load-order
  (cd initrd && find . | cpio --quiet --create --format=newc --owner=0:0) >initrd.cpio
}

build_image() {
  echo "lab: building the guest's image in $image (once; it downloads a kernel and its source)"
  # Not in the cache or TMPDIR: the kernel's makefiles cannot take a path with spaces.
  scratch=$(mktemp -d /var/tmp/rdmio-lab-image.XXXXXX)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  fetch_package_lists amd64
  unpack_packages
  build_siw
  build_initrd
  rm -rf "$image.part"
  install -D -m 644 "root/boot/vmlinuz-$release" "$image.part/kernel"
  install -m 644 initrd.cpio "$image.part/initrd"
  mv "$image.part" "$image"
}

cache=$(realpath -m "${XDG_CACHE_HOME:-$HOME/.cache}/rdmio/lab")
recipe=$(cat "$lib/lab-image.sh" "$lib/lab-init.sh" | sha256sum)
image=$cache/${recipe:0:16}
if [[ ! -d $image ]]; then
  mkdir -p "$cache"
  exec {lock}>"$cache/lock"
  flock "$lock"
  [[ -d $image ]] || build_image >&2
fi
echo "$image"
