# The examples of an earlier release, from the folder EXAMPLES, as a project that finds today's installed library.
cmake_minimum_required(VERSION 3.25)
project(release_examples CXX)

find_package(cotan 1.0 REQUIRED COMPONENTS mpi OPTIONAL_COMPONENTS onnx)
if(CMAKE_CUDA_COMPILER)
  set(COTAN_WITH_CUDA ON)
  enable_language(CUDA)
endif()
add_subdirectory(${EXAMPLES} bin)
