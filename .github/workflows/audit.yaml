name: Audit

# An advisory can appear at any time, so this also runs each day.
on:
  pull_request:
    paths: [Cargo.lock, deny.toml]
  schedule:
    - cron: 17 5 * * *

permissions:
  contents: read

jobs:
  audit:
    name: Advisories and licences
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install
      - run: hack/audit
