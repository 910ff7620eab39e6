# Every test on the default torch, then the linters. .ci/run adds the adapter tests on other torch releases.
name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    env:
      AWS_EC2_METADATA_DISABLED: "true"
      PIP_NO_CACHE_DIR: "1" # or torch's wheels would take room twice
    steps:
      # A CUDA build of torch takes about 6 GB, and the servers 2 GB.
      - name: Free disk space
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
          df -h .

      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      # The tests install MinIO, Redis, Valkey, Prometheus and Terraform from conda-forge with it.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          generate-run-shell: false

      - name: Test
        id: test
        run: scripts/test

      - name: Lint
        if: ${{ !cancelled() && steps.test.outcome != 'skipped' }}
        run: |
          status=0
          .venv/bin/ruff check . || status=1
          .venv/bin/ruff format --check . || status=1
          .venv/bin/mypy || status=1
          .venv/bin/lint-imports || status=1
          exit "$status"
