name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    runs-on: ubuntu-24.04
    container: debian:12 # scripts/hip-toolchain is written for it.
    timeout-minutes: 180
    steps:
      - name: Install git and the CUDA compiler
        run: |
          apt-get update
          apt-get install -y --no-install-recommends bzip2 ca-certificates curl git
          curl -fsSL -o /tmp/keyring.deb https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg -i /tmp/keyring.deb
          apt-get update
          apt-get install -y --no-install-recommends cuda-nvcc-13-0 cuda-cudart-dev-13-0 libcublas-dev-13-0
          echo /usr/local/cuda-13.0/bin >>"$GITHUB_PATH"
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run
