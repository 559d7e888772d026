name: Test

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Lints, unit tests and the suite
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install
      - run: sudo .ci/run

  kubernetes:
    name: Kubernetes ${{ matrix.version }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # The job above covers 1.34 and 1.30.
        version: [1.35.6, 1.36.3, 1.37.3]
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install
      - run: sudo K8S=${{ matrix.version }} hack/test --e2e

  upgrade:
    name: Upgrade from the last release
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          # The last release is built from the history.
          fetch-depth: 0
      - run: rustup toolchain install
      - run: sudo hack/test --upgrade
