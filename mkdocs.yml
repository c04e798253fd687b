site_name: personalpool
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - pymdownx.highlight:
      noclasses: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_options: {warnings: false}
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            filters: ["!^_"]
nav:
  - index.md
  - Tutorials:
      - tutorial-testing.md
      - tutorial-sweep.md
  - Testing:
      - pytest.md
      - parts.md
      - ci.md
      - recipes.md
  - Running jobs:
      - python.md
      - debug.md
      - report.md
      - more-machines.md
      - migration.md
  - Going to a site:
      - rehearse.md
      - rules.md
      - evidence.md
      - evictions.md
      - seal.md
      - capture.md
  - Reference:
      - symptoms.md
      - cli.md
      - api.md
      - configuration.md
      - runtimes.md
      - guarantees.md
      - performance.md
      - architecture.md
