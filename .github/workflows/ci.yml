name: CI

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
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The last release and the pinned library are read from the history.
          fetch-depth: 0
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache-dependency-path: "**/go.sum"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/truce
          key: controlplane-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('internal/controlplane/module/*', 'internal/controlplane/build.go') }}
      # Chromium's sandbox and the test of a Pod's mounts need user namespaces.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # A release that patches finalizers with no lock, in an environment without the package kubernetes.
      - run: pipx install kopf==1.37.5
      - run: .ci/run
