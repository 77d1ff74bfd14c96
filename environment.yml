# conda env create -f environment.yml && conda activate bugbook && make run PYTHON=python
name: bugbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pytorch>=2.11
  - beautifulsoup4>=4.13
  - cloudpickle>=3
  - ipykernel>=6.17
  - ipython>=7.34
  - jinja2>=3.1
  - markdown-it-py>=3
  - matplotlib-base>=3.8
  - msgspec>=0.19
  - nbconvert-core>=7.16.5
  - nbformat>=5.10
  - numpy>=1.26
  - packaging>=23
  - papermill>=2.6
  - pillow>=10
  - platformdirs>=4
  - psutil>=5.9
  - pyflakes>=3.2
  - tomlkit>=0.13
  - tqdm>=4.66
  # make test, make lab
  - distributed>=2025.1
  - hypothesis>=6.100
  - nbval>=0.11
  - pytest>=8
  - pytest-xdist
  - jupyterlab>=4
  - make
  - pip
  - pip:
      - expecttest  # torch's OpInfo database imports it
      - py-rattler>=0.30
      - uv>=0.13
