site_name: keras_augment
site_description: Fast, stateless image augmentation for Keras 3
strict: true
use_directory_urls: false # so that the site also opens straight from a disk
exclude_docs: "*.py\n__pycache__/\npictures/source-*"
hooks: [docs/hooks.py]
extra_css: [wide.css]

theme:
  name: material
  font: false # or each page would call Google
  features: [content.code.copy, navigation.sections, navigation.tabs]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.details
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            extensions: [docs/hooks.py]
            line_length: 90
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
      - examples.md
      - migrating.md
      - glossary.md
  - Guides:
      - Augmenting:
          - pipelines.md
          - layers.md
          - targets.md
          - cookbook.md
          - randomness.md
          - views.md
          - strength.md
          - extending.md
      - Reading data:
          - layouts.md
          - data.md
          - folders.md
          - annotations.md
          - records.md
          - shards.md
          - loaders.md
      - Training and predicting:
          - accelerators.md
          - scaling.md
          - predicting.md
          - tools.md
  - Reference:
      - reference/layers.md
      - reference/pipelines.md
      - reference/recipes.md
      - reference/source.md
      - reference/formats.md
      - reference/annotated.md
      - reference/models.md
      - reference/bases.md
      - reference/commands.md
  - Speed:
      - performance.md
      - layer-costs.md
      - native.md
      - reference/benchmarks.md
  - Project:
      - changelog.md
      - contributing.md
      - reference/internals.md
