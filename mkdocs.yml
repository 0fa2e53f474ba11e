# The API reference. `make docs` builds it from the docstrings into build/api.
site_name: paretotta API
docs_dir: docs/api
site_dir: build/api
# Links work when the pages are opened as files.
use_directory_urls: false
strict: true
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Overview: index.md
  - Adapting a model: methods.md
  - Writing a method: extending.md
  - Studies and results: orchestrator.md
theme:
  name: readthedocs
  # It would be loaded from a CDN.
  highlightjs: false
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/links]
          options:
            docstring_style: google
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
            line_length: 80
