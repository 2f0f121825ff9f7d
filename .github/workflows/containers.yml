name: Containers

on:
  schedule:
    - cron: "47 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  doctor:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { device: cuda, recipe: cuda, access: --gpus all }
          - { device: hip, recipe: rocm, access: --device /dev/kfd --device /dev/dri }
    runs-on: burnish-${{ matrix.device }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: docker build --pull --file containers/${{ matrix.recipe }}.Dockerfile --tag burnish:${{ matrix.recipe }} .
      - run: docker run --rm ${{ matrix.access }} burnish:${{ matrix.recipe }} doctor --device ${{ matrix.device }}
