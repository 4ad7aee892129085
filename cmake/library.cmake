# The library target, cotan::cotan.

find_package(xsimd REQUIRED)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Threads REQUIRED)
set(cotan_needs ZLIB Threads)  # what a program must find to link the installed library

set(cotan_folders engine ops compiler run check layers io train)
include(${CMAKE_CURRENT_LIST_DIR}/headers.cmake)

file(GLOB cotan_public_headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} engine/*.hpp engine/*.cuh ops/*.hpp
     compiler/options.hpp run/draws.hpp run/program.hpp check/gradient_*.hpp layers/*.hpp io/*.hpp train/*.hpp train/tables/csv.hpp
     train/tables/encoder.hpp)

add_library(cotan)
add_library(cotan::cotan ALIAS cotan)
target_compile_features(cotan PUBLIC cxx_std_20)
target_include_directories(cotan PUBLIC $<BUILD_INTERFACE:${cotan_include}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(cotan PRIVATE ZLIB::ZLIB Threads::Threads $<$<PLATFORM_ID:Windows>:synchronization>)
set(cotan_sections "$<$<COMPILE_LANGUAGE:CXX>:-ffunction-sections;-fdata-sections>")  # for a program's --gc-sections

# A library of objects for each folder, so that tests/folders.sh can see what each needs at link time.
foreach(folder IN LISTS cotan_folders ITEMS train/tables)
  cmake_path(GET folder FILENAME part)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "^(engine/cuda|run/cuda|run/cpu/simd|io/c|io/npz|io/onnx|train/mpi)/")
  if(folder STREQUAL train)
    list(FILTER sources EXCLUDE REGEX "^train/tables/")
  endif()
  add_library(cotan_${part} OBJECT ${sources})
  target_include_directories(cotan_${part} PRIVATE ${cotan_include})
  target_link_libraries(cotan_${part} PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json)
  # Neither changes a result. They let the compiler vectorize loops with square roots and selections.
  target_compile_options(cotan_${part} PRIVATE -fno-math-errno -fno-trapping-math "${cotan_sections}")
  target_compile_options(cotan_${part} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)  # inline as without -fPIC
  target_sources(cotan PRIVATE $<TARGET_OBJECTS:cotan_${part}>)
endforeach()

# A static link takes whole objects. So what few programs use, like the tables, shares no unity file with what all do.
set_source_files_properties(io/idx.cpp io/npy.cpp train/lbfgs.cpp train/detail/line_search.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Code that builds graphs runs once and not at each step, so a release optimizes it for size. The compiler's passes
# over a large graph take a fifth longer so.
target_compile_options(cotan_compiler PRIVATE $<$<CONFIG:Release>:-O2>)
foreach(part IN ITEMS ops layers)
  target_compile_options(cotan_${part} PRIVATE $<$<CONFIG:Release>:-Os>)
endforeach()

# The SIMD kernels, once for each instruction set. They are optimized in every kind of build, because a helper that
# is not inlined could be shared with code for a lesser processor.
file(GLOB simd_sources CONFIGURE_DEPENDS run/cpu/simd/*.cpp)
set(cotan_isas baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND cotan_isas avx2 avx512)
endif()
set(flags_avx2 -mavx2 -mfma)
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)  # there GCC spills vectors to a stack that it cannot align for them
  list(APPEND flags_avx2 -Wa,-muse-unaligned-vector-move)
endif()
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
# Draws are the same on every processor.
set_source_files_properties(run/cpu/simd/random.cpp PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-fno-math-errno;-fno-trapping-math")
foreach(isa IN LISTS cotan_isas)
  add_library(cotan_${isa} OBJECT ${simd_sources})
  set_target_properties(cotan_${isa} PROPERTIES UNITY_BUILD OFF)  # so that their own .clang-tidy is found
  target_compile_definitions(cotan_${isa} PRIVATE COTAN_ISA=${isa})
  target_compile_options(cotan_${isa} PRIVATE -O3 ${flags_${isa}} "${cotan_sections}")
  if(CMAKE_CXX_COMPILER_ID MATCHES Clang)  # xsimd's exp converts lanes that are out of range, and then discards them
    target_compile_options(cotan_${isa} PRIVATE -fno-sanitize=float-cast-overflow)
  endif()
  target_include_directories(cotan_${isa} PRIVATE ${cotan_include})
  target_link_libraries(cotan_${isa} PRIVATE xsimd)
  target_sources(cotan PRIVATE $<TARGET_OBJECTS:cotan_${isa}>)
endforeach()
