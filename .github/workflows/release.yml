# Builds both stacks. It publishes if the repository has the variable PUBLISH_TARGET.
name: Release

on: workflow_dispatch

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        cuda: ["13.0", "12.1"]
    uses: ./.github/workflows/build.yml
    with:
      cuda: ${{ matrix.cuda }}
      publish: ${{ vars.PUBLISH_TARGET }}
      url: ${{ vars.PUBLISH_URL }}
    secrets:
      publish-user: ${{ secrets.PUBLISH_USER }}
      publish-password: ${{ secrets.PUBLISH_PASSWORD }}
