name: Lowest and highest versions

on:
  schedule:
    - cron: "41 4 * * 1"
  pull_request:
    paths: [pyproject.toml, .github/workflows/versions.yml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.resolution }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { resolution: lowest-direct, python: "3.11" }
          - { resolution: highest, python: "3.x" }
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - name: Install by the ranges of pyproject.toml
        # pip cannot resolve to the lowest versions.
        run: |
          python -m pip install uv
          python -m venv .venv
          uv pip install --no-cache --python .venv --resolution ${{ matrix.resolution }} \
            --requirements pyproject.toml --extra dev --editable .
          uv pip freeze --python .venv
      - run: .venv/bin/pytest -m "not slow"
      - name: Compare the default claims with their baseline
        run: .venv/bin/pytest claims/
