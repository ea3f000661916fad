# What scripts/demo and scripts/test need on a system other than Debian 12. See docs/installing.md.
name: rdmio
channels:
  - conda-forge
  - nodefaults
variables:
  RDMIO_SKIP_SETUP: "1"
  RDMIO_PYTHON: python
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
  # For the Python package.
  - python >=3.10
  - nanobind >=2.4
  - pip
  - scikit-build-core
  # For the tests only.
  - asio
  - compiler-rt
  - git
  - gtest
  - libboost-devel
  - llvm-tools
  - mypy
  - numpy
  - procps-ng
  - pytest
  - rapidcheck
  - ruff
  - uvloop
