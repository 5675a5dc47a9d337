name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # Debian, because tests/emulated needs apt sources that carry arm64, and because the
    # formatter's output depends on its version.
    container:
      image: debian:12
      options: --init
    steps:
      - name: Install git, without which the checkout has no history
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates git
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the tests build the previous release
          persist-credentials: false
      - run: .ci/run
