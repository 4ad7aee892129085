# The peers of bench/compare, and the Python packages of the interop tests.
channels: [conda-forge, nodefaults]
dependencies:
  - pytorch=2.14.1=cpu_mkl*
  - numpy
  - pip
  - pip:
      - casadi
      - jax==0.10.2
      - onnx==1.20.1
      - onnxruntime
      - onnxscript
      - safetensors
