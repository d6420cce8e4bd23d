name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install "nox[uv]"
      - run: nox --session lint types package

  linux:
    name: ${{ matrix.session }}
    needs: lint
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # Wine, Debian's packages, PyPy, OpenSSL 3.3.4 and network namespaces are left to .ci/run.
        include:
          - { python: "3.8", session: py3.8-requests-2.22.0 }
          - { python: "3.9", session: py3.9-requests-2.25.1 }
          - { python: "3.10", session: py3.10-requests-2.28.2 }
          - { python: "3.11", session: py3.11-requests-2.31.0 }
          - { python: "3.12", session: py3.12-requests-2.32.3 }
          - { python: "3.13", session: py3.13-requests-newest }
          - { python: "3.14t", session: py3.14t-requests-newest }
          - { python: "3.15", session: py3.15-requests-newest }
          - { python: "3.13", session: standalone }
          - { python: "3.11", session: integration }
          - { python: "3.11", session: oldest_httpx }
          - { python: "3.8", session: oldest_cryptography }
          - { python: "3.9", session: pyopenssl }
          - { python: "3.8", session: state_machine_oldest }
          - { python: "3.11", session: state_machine_newest }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          # Both go on PATH. The last one runs nox.
          python-version: |
            ${{ matrix.python }}
            3.11
      - if: matrix.session == 'integration'
        run: sudo apt-get update && sudo apt-get install --yes redis-server
      - run: python -m pip install "nox[uv]"
      - run: nox --session ${{ matrix.session }}
      - uses: actions/upload-artifact@v4
        with:
          name: coverage-${{ matrix.session }}
          path: .coverage.*
          include-hidden-files: true
          if-no-files-found: ignore # Only some sessions measure it.

  coverage:
    needs: linux
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: coverage-*
          merge-multiple: true
      - run: python -m pip install "nox[uv]"
      - run: nox --session coverage

  other-systems:
    name: ${{ matrix.system }}
    needs: lint
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install "nox[uv]"
      - run: nox --session tests

  uv-python:
    name: A Python that uv installs
    needs: lint
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
      - run: uvx --managed-python --python 3.13 nox --session tests
