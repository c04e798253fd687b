- id: pool-check
  name: pool check
  description: Find mistakes in HTCondor submit files and DAGs, without running them.
  entry: pool check
  language: python
  files: \.(sub|submit|jdl|dag)$
  exclude: \.condor\.sub$
  require_serial: true
