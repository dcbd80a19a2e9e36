# Tries each series on its package's newest release. A conflict fails the job.
name: Newest upstream release

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  rebase:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        package: [vllm, xformers]
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - run: pip install --quiet .
      - run: winbuild patch rebase ${{ matrix.package }} --cuda 13.0 --to latest --trial
