site_name: tfagents_lite
site_description: Reinforcement learning for TensorFlow 2 and Keras
strict: true
use_directory_urls: false
exclude_docs: /hooks/
not_in_nav: /repository/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  icon:
    logo: material/book-open-variant
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css:
  - style.css

hooks:
  - docs/hooks/settings_tables.py
  - docs/hooks/repository_files.py

plugins:
  - search:
      # Also splits code, so that `gamma` finds `PPO(env, gamma=0.98)`.
      separator: '[\s\-,:;!=\[\]()"`/]+|\.(?!\d)|&[lg]t;'
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            filters: ["!^_"]
            # The fields of a NamedTuple are in no signature that can be read without importing it.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}

markdown_extensions:
  - tables
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences

nav:
  - First steps:
      - Overview: README.md
      - first-steps.md
      - guides/stable-baselines3.md
      - guides/tf-agents.md
  - Guides:
      - Environments:
          - guides/environments.md
          - guides/spaces.md
          - guides/action-masks.md
          - guides/dependent-actions.md
          - guides/vector-environments.md
          - guides/multi-agent.md
          - guides/self-play.md
      - Training:
          - guides/training.md
          - guides/callbacks.md
          - guides/logging.md
          - guides/defaults.md
          - guides/memory.md
          - guides/sparse-rewards.md
          - guides/cost-limits.md
          - guides/troubleshooting.md
      - Experiments:
          - guides/experiments.md
          - guides/tuning.md
          - guides/scaling.md
          - guides/ray.md
      - Saving and deploying:
          - guides/checkpoints.md
          - guides/warm-start.md
          - guides/export.md
      - Offline data:
          - guides/offline-datasets.md
          - guides/offline-rl.md
          - guides/off-policy-evaluation.md
      - Your own code:
          - guides/custom-networks.md
          - guides/custom-loop.md
          - guides/custom-algorithms.md
  - Algorithms:
      - algorithms/README.md
      - algorithms/ppo.md
      - algorithms/dqn.md
      - algorithms/sac.md
      - algorithms/td3.md
      - algorithms/bc.md
      - algorithms/iql.md
      - algorithms/bandits.md
  - Reference:
      - reference/settings.md
      - reference/command-line.md
      - reference/api.md
      - reference/parts.md
      - reference/limits.md
      - reference/formats.md
      - reference/benchmarks.md
      - reference/architecture.md
      - reference/contributing.md
      - repository/CHANGELOG.md
