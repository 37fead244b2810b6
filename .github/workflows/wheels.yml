# Builds one abi3 wheel for each platform, and the source distribution. It publishes nothing.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist
          manylinux: "2_28"
      - name: Run it on the oldest Python
        run: |
          python -m pip install dist/*.whl
          moorage simulate --report report.html
      - uses: actions/setup-python@v6
        with:
          python-version: 3.x
      - name: Run it on the newest Python
        run: |
          python -m pip install dist/*.whl
          moorage compare --policy best-fit,fgd --fill 130 --seeds 2
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist

  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - name: Build from it, and run
        run: |
          python -m pip install dist/*.tar.gz
          moorage simulate
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist
