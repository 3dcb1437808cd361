site_name: xforced
site_description: Separate the forced climate response from internal variability in one gridded record

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Quick start: index.md
  - Should I use this?: should-i-use-this.md
  - Worked examples:
      - observations.md
      - precipitation.md
      - regions.md
      - seasons.md
      - counterfactual.md
      - small-ensembles.md
  - I want to:
      - Find trends, changes and indices: analysis.md
      - Put an interval on them: uncertainty.md
      - Draw figures: figures.md
      - Read my files: files.md
      - Use another variable: variables.md
      - Get monthly results: monthly.md
      - Process an archive: archives.md
      - Score a method: scoring.md
      - Train and share a model: retraining.md
      - Test runs against an ensemble: consistency.md
      - Move from PyCECT: pycect.md
  - How it works:
      - method.md
      - model-card.md
      - classical-methods.md
  - Benchmarks:
      - accuracy.md
      - speed.md
      - accuracy-tables.md
      - data.md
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
