name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { toolkit: cuda, runner: ubuntu-24.04 }
          - { toolkit: cuda, runner: ubuntu-24.04-arm }
          - { toolkit: rocm, runner: ubuntu-24.04 }
    runs-on: ${{ matrix.runner }}
    container: debian:12 # scripts/package is written for it.
    timeout-minutes: 240
    steps:
      - name: Install git and pip
        run: |
          apt-get update
          apt-get install -y --no-install-recommends bzip2 ca-certificates curl git python3-pip
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - name: Install ROCm's compiler and runtime
        if: ${{ matrix.toolkit == 'rocm' }}
        run: |
          curl -fsSL -o /etc/apt/keyrings/rocm.asc https://repo.radeon.com/rocm/rocm.gpg.key
          echo "deb [signed-by=/etc/apt/keyrings/rocm.asc] https://repo.radeon.com/rocm/apt/7.2.4 jammy main" >/etc/apt/sources.list.d/rocm.list
          printf 'Package: *\nPin: origin repo.radeon.com\nPin-Priority: 600\n' >/etc/apt/preferences.d/rocm
          apt-get update
          apt-get install -y --no-install-recommends rocm-hip-runtime-dev
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: scripts/package ${{ matrix.toolkit }}
      - run: scripts/package-check
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.toolkit }}-${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  # The oldest system that the packages are for, with no compiler.
  try:
    needs: package
    strategy:
      matrix:
        include:
          - { toolkit: cuda, runner: ubuntu-24.04 }
          - { toolkit: cuda, runner: ubuntu-24.04-arm }
          - { toolkit: rocm, runner: ubuntu-24.04 }
    runs-on: ${{ matrix.runner }}
    container: ubuntu:22.04
    timeout-minutes: 30
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist-${{ matrix.toolkit }}-${{ matrix.runner }}
      - run: |
          apt-get update
          apt-get install -y --no-install-recommends python3-venv
          python3 -m venv venv
          venv/bin/pip install burnish-*-cp310-*.whl
          venv/bin/python -c 'import burnish'
          venv/bin/burnish doctor --device cpu >wheel.txt
          mkdir archive
          tar --extract --file burnish-*.tar.gz --directory archive --strip-components 1
          archive/bin/burnish doctor --device cpu >archive.txt
      - if: ${{ matrix.toolkit == 'cuda' }}
        run: |
          grep 'cuda: loaded' wheel.txt
          grep 'cuda: loaded' archive.txt

  draft:
    needs: try
    if: ${{ github.ref_type == 'tag' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
