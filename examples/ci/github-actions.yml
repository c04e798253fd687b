# Save this as .github/workflows/test.yml, and set PERSONALPOOL.
# Its commands have been run in order as an ordinary user. It is untried on GitHub itself.
name: Test

on: [push, pull_request]

permissions:
  contents: read

env:
  # Where pip finds personalpool: its git URL with a tag, or a wheel.
  PERSONALPOOL: git+https://HOST/PATH/personalpool@TAG

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Restore HTCondor
        uses: actions/cache@v4
        with:
          path: ~/.cache/personalpool
          key: personalpool-ubuntu-24.04-${{ runner.arch }}-1  # count up to get a newer HTCondor
      # Only a site's profile and containers need this.
      - name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install
        run: |
          python -m pip install "$PERSONALPOOL" pytest
          python -m pip install .  # your project, if it is a package
          pool runtime install
          pool doctor
      - name: Test
        run: |
          mkdir -p results
          pool exec --temp --cpus 4 --report results/jobs.html -- pytest --junitxml results/junit.xml ||
            { cp --parents /tmp/personalpool-*/log/report-*.html results; exit 1; }
      - name: Keep the results
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: results
