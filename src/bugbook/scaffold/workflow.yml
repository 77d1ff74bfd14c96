# Fails when a notebook no longer gives its stored outputs, or a bug contradicts its history.
name: bugbook
on: [push, pull_request]

permissions:
  contents: read

env:
  # bugbook is on no package index. Give its repository as git+URL@COMMIT, or a wheel's URL.
  BUGBOOK_SOURCE: ""

jobs:
  notebooks:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Set up the sandbox for the repros that bugbook new made
        run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap
          # Ubuntu 24.04 forbids the user namespaces that bubblewrap needs.
          sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
          bwrap --unshare-all --ro-bind / / true
      - name: Install
        run: |
          python -m pip install "bugbook[test] @ ${BUGBOOK_SOURCE:?set it at the top of this workflow}"
          # Install your library here too. A repro that cannot import it has no verdict, and passes.
      - name: Check the notebooks
        working-directory: WORKBOOK_FOLDER
        run: python -m pytest
