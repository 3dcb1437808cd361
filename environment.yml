# A conda environment with ESMF, which curvilinear and unstructured grids need and pip cannot install.
# After creating it, run `pip install ".[esmf]"` in the clone; pip adds xESMF and the other dependencies.
name: xforced
channels:
  - conda-forge
dependencies:
  - python=3.15
  - esmpy
  - pip
