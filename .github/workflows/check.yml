name: Check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-24.04
    # Each version of clang-format and clang-tidy has opinions of its own. The tree follows Debian 12's.
    container: debian:12
    timeout-minutes: 30
    steps:
      - run: apt-get -qq update && apt-get -qq install -y --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: make lint

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Allow the user namespaces that the sandbox runs in
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test
