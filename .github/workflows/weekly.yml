name: Every family and the slow tests

on:
  schedule:
    - cron: "23 3 * * 6"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        target: [families, test-slow]
    env:
      PIP_NO_CACHE_DIR: "1" # torch with CUDA would not fit on the disk twice.
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make ${{ matrix.target }}
      - name: The manual's table of families is as measured
        run: git diff --exit-code docs/families.md
