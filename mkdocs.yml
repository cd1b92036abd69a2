site_name: one-embedding
site_dir: build/site
strict: true
hooks: [docs/site_hooks.py]
exclude_docs: |
  /*.py
  __pycache__
theme:
  name: readthedocs
  highlightjs: false
plugins: [search]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc:
      permalink: true
nav:
  - Home: index.md
  - Guides:
      - guides/rank-clicks.md
      - guides/recommend-items.md
      - guides/outgrow-memory.md
      - guides/keep-learning.md
      - guides/pytorch.md
      - guides/from-oneflow.md
  - The trainer:
      - commands.md
      - options.md
      - data.md
      - models.md
      - layers.md
      - training.md
      - recommending.md
      - streams.md
      - serving.md
      - Scoring an ONNX export: one_embedding/serving/onnx_export.md
  - The library:
      - tables.md
      - stores.md
      - export.md
      - pytorch.md
      - oneflow.md
      - api.md
  - Machines:
      - gpu.md
      - ranks.md
      - performance.md
      - limits.md
  - Inside:
      - format.md
      - architecture.md
      - contributing.md
