site_name: xforced
site_description: Separate the forced climate response from internal variability in one gridded record

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Quick start: index.md
  - Worked examples:
      - observations.md
      - warming-levels.md
      - counterfactual.md
      - Precipitation, sea level and stations: variables.md
      - seasons.md
      - ensembles.md
  - I want to:
      - Find and draw trends, changes and indices: analysis.md
      - Put an interval on them: uncertainty.md
      - Read my files: files.md
      - Process an archive: archives.md
      - Score a method: scoring.md
      - Train and share a model: retraining.md
      - Test runs against an ensemble: consistency.md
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
