# shellcheck shell=bash
# For the scripts that use Debian's packages.

is_debian_12() {
  grep -qsx 'ID=debian' /etc/os-release && grep -qsx 'VERSION_ID="12"' /etc/os-release
}

# fetch_package_lists ARCHITECTURE: makes apt/config, with which apt needs no root and leaves the
# system alone. The lists are our own, since the system's may be absent or name withdrawn packages.
fetch_package_lists() {
  mkdir -p apt/lists/partial apt/cache
  cat >apt/config <<CONFIG
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
APT::Architecture "$1";
APT::Architectures { "$1"; };
Dir::State::lists "$PWD/apt/lists";
Dir::Cache "$PWD/apt/cache";
Dir::Cache::pkgcache "pkgcache.bin";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Acquire::Retries "3";
CONFIG
  apt-get -c apt/config -qq update
}
