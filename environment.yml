# conda env create -f environment.yml && conda activate bugbook && make run PYTHON=python
name: bugbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pytorch>=2.11
  - numpy>=1.26
  - c-compiler  # for dry GPUs and Triton
  - cxx-compiler  # for torch.compile
  - make
  - pip
  - pip:
      - --editable .[test,lab]  # the bugbook command, and the rest of pyproject.toml's packages
