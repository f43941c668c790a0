# conda env create -f environment.yml && conda activate divlib && divlib book
name: divlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.14.*
  - pip
  # torch, torchvision, jupyter-book, papermill, matplotlib, seaborn, pandas, nbval and the rest of pyproject.toml.
  # They come from PyPI, where PyTorch publishes its own builds, with CUDA on Linux.
  - pip:
      - --editable .[test]
