# conda env create -f environment.yml && conda activate divlib && divlib book
# For a GPU, put pytorch-gpu in place of pytorch-cpu.
name: divlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11,<3.13
  - pytorch-cpu >=2.11
  - torchvision
  - timm
  - jupyter-book >=1.0.4,<2
  - sphinx-book-theme 1.1.4
  - papermill
  - nbval
  - matplotlib-base
  - seaborn-base
  - pandas
  - scikit-learn
  - pip
  - pip:
      - --editable .[test]
