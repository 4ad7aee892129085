# Adds the CUDA back end to the library. The runtime is linked statically, and cuBLAS and cuDNN are loaded on demand, so
# that a program starts on a machine without any of them.

set(COTAN_WITH_CUDA OFF)
if(NOT COTAN_CUDA)
  return()
endif()

find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_FOUND)
  cotan_lacks(COTAN_CUDA STATUS "nvcc 13 and cuDNN 9")
  return()
elseif(CUDAToolkit_VERSION VERSION_LESS 13)
  cotan_lacks(COTAN_CUDA WARNING "nvcc 13, and not the ${CUDAToolkit_VERSION} of ${CUDAToolkit_BIN_DIR} (CUDAToolkit_ROOT picks another)")
  return()
endif()
set(cudnn_hints ${CUDNN_ROOT} ${CUDAToolkit_BIN_DIR}/..)
find_path(COTAN_CUDNN_INCLUDE cudnn.h HINTS ${cudnn_hints} PATH_SUFFIXES include)
find_library(COTAN_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${cudnn_hints} PATH_SUFFIXES lib lib64)
if(NOT (COTAN_CUDNN_INCLUDE AND COTAN_CUDNN_LIBRARY))
  cotan_lacks(COTAN_CUDA WARNING "cuDNN 9 (CUDNN_ROOT says where it is)")
  return()
endif()

set(COTAN_WITH_CUDA ON)
list(APPEND cotan_needs CUDAToolkit)
set(cotan_default_architectures 75-real 80-real 90)  # with the PTX of the last, every GPU that CUDA 13 supports
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES ${cotan_default_architectures})
endif()
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
enable_language(CUDA)
set_target_properties(cotan PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")

file(GLOB cotan_kernels CONFIGURE_DEPENDS engine/cuda/*.cu run/cuda/*.cu)
file(GLOB callers CONFIGURE_DEPENDS engine/cuda/*.cpp run/cuda/*.cpp)
target_sources(cotan PRIVATE ${cotan_kernels} ${callers})
set_source_files_properties(${cotan_kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Tells cuda_obstacle which GPUs have code, in a list like "75-real 90".
function(cotan_declare_architectures)
  set(architectures "${ARGN}")
  if(architectures STREQUAL "native")
    set(architectures "${CMAKE_CUDA_ARCHITECTURES_NATIVE}")
  endif()
  list(JOIN architectures " " architectures)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/engine/cuda/choice.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                              COMPILE_DEFINITIONS "COTAN_CUDA_ARCHITECTURES=\"${architectures}\"")
endfunction()
cotan_declare_architectures(${CMAKE_CUDA_ARCHITECTURES})

target_include_directories(cotan SYSTEM PRIVATE ${COTAN_CUDNN_INCLUDE})
# CMake 3.25 does not know that nvcc has C++20. Kernels use std::array and other constexpr parts of the standard library.
target_compile_options(cotan PUBLIC "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr>")
target_compile_options(cotan PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;--compress-mode=size>")
target_link_libraries(cotan PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
foreach(library IN ITEMS ${COTAN_CUDNN_LIBRARY} ${CUDA_cublas_LIBRARY})
  cmake_path(GET library PARENT_PATH folder)
  target_link_options(cotan PUBLIC "LINKER:-rpath,${folder}")
endforeach()
