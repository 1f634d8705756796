site_name: scmdyn
site_dir: build/site
strict: true
theme:
  name: readthedocs
  navigation_depth: 2
hooks:
  - docs/site.py
exclude_docs: |
  site.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials:
      - notebooks/first-counterfactual.md
      - notebooks/your-own-system.md
      - notebooks/from-a-tracker-file.md
      - notebooks/checking-in-arviz.md
      - notebooks/learning-physics.md
      - notebooks/towers-and-cophy.md
      - notebooks/asking-why.md
  - How to:
      - installing.md
      - declaring.md
      - own-forces.md
      - data.md
      - three-steps.md
      - checking.md
      - asking-why.md
      - many-runs.md
      - encoders.md
      - learning.md
      - lasting-learning.md
      - paired-runs.md
      - tables.md
      - rigid-bodies.md
      - cophy.md
      - learned-forecasters.md
      - video.md
      - saving.md
  - Reference:
      - method.md
      - physics.md
      - differentiable-engine.md
      - api.md
      - benchmarks.md
      - architecture.md
      - adding-a-part.md
