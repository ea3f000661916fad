# What scripts/demo and scripts/test need on a system other than Debian 12. See docs/installing.md.
name: rdmio
channels:
  - conda-forge
  - nodefaults
variables:
  RDMIO_SKIP_SETUP: "1"
dependencies:
  # The tests treat warnings as errors, and a later compiler brings new ones.
  - gxx <17
  - clangxx <24
  - cmake >=3.25
  - make
  - ninja
  - pkg-config
  - rdma-core
  - openssl >=3
  - cli11 >=2.6
  - fmt
  - nlohmann_json
  # For the tests only.
  - asio
  - compiler-rt
  - git
  - gtest
  - libboost-devel
  - llvm-tools
  - procps-ng
  - rapidcheck
