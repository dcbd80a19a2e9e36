name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git g++ python3-dev
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - run: git config --global --add safe.directory '*' && .ci/run

  windows:
    runs-on: windows-2022
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.11" }
      - run: pip install --quiet --editable ".[test]"
      - run: pytest
        env:
          WINBUILD_TEST_HOME: C:\wb
