site_name: privgym
strict: true
use_directory_urls: false
hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
theme:
  name: material
  font: false  # It would come from another site.
  palette: { primary: white }
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.integrate]
extra_css: [theme/tables.css]
extra:
  # In place of the script that the offline plugin would load from another site. It looks for this name.
  polyfills: [theme/iframe-worker.js]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }
plugins:
  - offline
  - search:
      # Words split at dots, except in a number and in a name such as privgym.audit.
      separator: '[\s\-,:!=\[\]()"`/]+|(?<!privgym)\.(?!\d)|\.(?!\w)'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false, returns_multiple_items: false }
            show_root_heading: true
            show_root_members_full_path: true
            separate_signature: true
            show_source: false
nav:
  - README.md
  - tutorial.md
  - Environments:
      - environments.md
      - pieces.md
      - relative.md
      - points.md
      - public.md
      - harder-models.md
      - adversaries.md
  - Training and auditing:
      - training.md
      - own-library.md
      - audit.md
      - sweep.md
      - report.md
      - benchmark.md
      - real-searches.md
  - Mining tables:
      - bpminer.md
      - filters.md
      - questions.md
      - ledger.md
      - table-files.md
      - large-tables.md
      - estimators.md
      - mining-proofs.md
      - budget.md
      - workload.md
  - Theory and results:
      - theory.md
      - worst-case.md
      - harder-theory.md
      - results.md
  - Reference:
      - glossary.md
      - api.md
      - formats.md
      - CONTRIBUTING.md
      - CHANGELOG.md
