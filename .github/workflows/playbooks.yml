name: Playbooks

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "23 3 * * *" # Drivers and downloads change without a commit.
  workflow_dispatch:

permissions:
  contents: read

# One run of a branch at a time, so that two cannot open the same issue.
concurrency:
  group: playbooks-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  run:
    strategy:
      fail-fast: false
      matrix:
        # The GPU runners are self-hosted, so pull requests do not go to them.
        device: ${{ fromJSON(github.event_name == 'pull_request' && '["cpu"]' || vars.PLAYBOOK_DEVICES || '["cpu", "cuda", "hip"]') }}
    runs-on: ${{ matrix.device == 'cpu' && 'ubuntu-24.04' || format('burnish-{0}', matrix.device) }}
    timeout-minutes: 360 # Long, so that a block's own limit comes first and names the test that hangs.
    env:
      BURNISH_TEST_DEVICE: ${{ matrix.device }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: scripts/playbooks/run.py --device "$BURNISH_TEST_DEVICE" --checkout
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.device }}
          path: build/playbooks/${{ matrix.device }}.json
          if-no-files-found: error
          overwrite: true

  report:
    needs: run
    if: ${{ failure() && github.ref == 'refs/heads/main' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          merge-multiple: true
          path: results
      - run: scripts/playbooks/report.py results/*.json
        env:
          GITHUB_TOKEN: ${{ github.token }}
          WORKFLOW_RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
