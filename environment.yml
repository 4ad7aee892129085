# For systems other than Debian and Ubuntu: conda env create -f environment.yml && conda activate cotan
name: cotan
channels: [conda-forge, nodefaults]
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake >=3.25
  - ninja
  - xsimd
  - xtensor >=0.26
  - eigen
  - zlib
  - libzip
  - openmpi
  - libpng
  - libonnx
  - cli11
  - doctest
  - nlohmann_json
