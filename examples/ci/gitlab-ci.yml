# Save this as .gitlab-ci.yml, and set PERSONALPOOL.
# Its commands have been run in order as an ordinary user. It is untried on GitLab itself.
variables:
  # Where pip finds personalpool: its git URL with a tag, or a wheel.
  PERSONALPOOL: git+https://HOST/PATH/personalpool@TAG

test:
  image: python:3.12-bookworm
  timeout: 20m
  cache:
    key: personalpool-bookworm-1  # count up to get a newer HTCondor
    paths: [.cache/personalpool]
    when: always
  before_script:
    # GitLab caches only the project's directory, whose path may change. HTCondor's must not.
    - mkdir -p .cache/personalpool ~/.cache
    - cp -a .cache/personalpool ~/.cache/
    - python -m pip install "$PERSONALPOOL" pytest
    - python -m pip install .  # your project, if it is a package
    - pool runtime install
    - cp -au ~/.cache/personalpool .cache/
    - pool doctor
  script:
    - mkdir -p results
    - |
      pool exec --temp --cpus 4 --report results/jobs.html -- pytest --junitxml results/junit.xml ||
        { cp --parents /tmp/personalpool-*/log/report-*.html results; exit 1; }
  artifacts:
    when: always
    paths: [results]
    reports:
      junit: results/junit.xml
