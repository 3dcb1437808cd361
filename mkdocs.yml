site_name: xforced
site_description: Separate the forced climate response from internal variability in one gridded record

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Quick start: index.md
  - Should I use this?: should-i-use-this.md
  - Using it:
      - observations.md
      - variables.md
      - files.md
      - analysis.md
      - figures.md
      - uncertainty.md
      - seasons.md
      - monthly.md
      - archives.md
      - scoring.md
      - retraining.md
      - models.md
      - consistency.md
      - pycect.md
  - How it works:
      - method.md
      - model-card.md
      - classical-methods.md
  - Benchmarks:
      - accuracy.md
      - speed.md
  - api.md
  - citing.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            separate_signature: true
            docstring_section_style: list
