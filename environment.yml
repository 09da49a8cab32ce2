# The environment of scripts/example and scripts/test, for x86_64 and aarch64.
# torch_npu is left out: installed without CANN, it breaks `import torch`. scripts/environment.sh
# unpacks its wheel under share/ instead, where npubook reads it and Python does not load it.
name: npubook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - jupyterlab
  - papermill
  - pandas
  - nbformat
  - pytorch=2.7.1=cpu_generic*  # this package also carries PyTorch's test suite
  - numpy
  - pip
  - pip:
      - expecttest
