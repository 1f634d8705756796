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
      - tutorials/first-counterfactual.md
      - tutorials/your-own-system.md
      - tutorials/from-a-tracker-file.md
      - tutorials/from-a-video.md
      - tutorials/checking-in-arviz.md
      - tutorials/learning-physics.md
      - tutorials/lynx-and-hares.md
      - tutorials/driven-stage.md
      - tutorials/towers-and-cophy.md
      - tutorials/asking-why.md
      - tutorials/a-missed-shot.md
      - tutorials/a-robot-arm.md
  - How to:
      - how-to/installing.md
      - how-to/declaring.md
      - how-to/own-forces.md
      - how-to/unknown-edges.md
      - how-to/equations.md
      - how-to/computed-parameters.md
      - how-to/data.md
      - how-to/tracking.md
      - how-to/markers.md
      - how-to/three-steps.md
      - how-to/checking.md
      - how-to/asking-why.md
      - how-to/many-runs.md
      - how-to/encoders.md
      - how-to/learning.md
      - how-to/lasting-learning.md
      - how-to/paired-runs.md
      - how-to/tables.md
      - how-to/mechanisms.md
      - how-to/rigid-bodies.md
      - how-to/mujoco-models.md
      - how-to/cophy.md
      - how-to/learned-forecasters.md
      - how-to/video.md
      - how-to/pyro.md
      - how-to/saving.md
  - Explanation:
      - explanation/counterfactuals.md
      - method.md
      - explanation/physics.md
      - explanation/differentiable-engine.md
      - explanation/rigid-bodies.md
      - explanation/learned-forecasters.md
  - Reference:
      - reference/api.md
      - reference/tracker-files.md
      - reference/diagnostics.md
      - reference/questions.md
      - reference/missing-positions.md
      - reference/combinations.md
      - reference/limits.md
      - reference/file-format.md
  - Benchmarks:
      - benchmarks.md
      - benchmarks/recordings.md
      - benchmarks/cost.md
      - benchmarks/equations.md
      - benchmarks/mechanisms.md
      - benchmarks/encoders.md
      - benchmarks/learning.md
      - benchmarks/cophy.md
      - benchmarks/forecasting-paper.md
  - Working on scmdyn:
      - architecture.md
      - adding-a-part.md
