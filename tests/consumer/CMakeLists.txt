# A project of someone else's, which scripts/consumers builds by each route.
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)

if(COTAN_URL)
  set(flags_before "${CMAKE_CXX_FLAGS};${CMAKE_BUILD_TYPE};${CMAKE_CXX_STANDARD}")
  include(FetchContent)
  FetchContent_Declare(cotan GIT_REPOSITORY ${COTAN_URL} GIT_TAG ${COTAN_COMMIT})
  FetchContent_MakeAvailable(cotan)

  get_directory_property(options COMPILE_OPTIONS)
  get_target_property(inherited cotan::cotan INTERFACE_COMPILE_OPTIONS)
  if(options OR inherited OR NOT flags_before STREQUAL "${CMAKE_CXX_FLAGS};${CMAKE_BUILD_TYPE};${CMAKE_CXX_STANDARD}")
    message(FATAL_ERROR "cotan has changed this project's flags")
  endif()
  if(TARGET cotan_tests OR TARGET spirals)
    message(FATAL_ERROR "cotan has added its tests or its examples")
  endif()
else()
  find_package(cotan 1.0 REQUIRED COMPONENTS c mpi npz onnx)
endif()

add_executable(readme readme.cpp)  # which scripts/consumers cuts from the README
target_link_libraries(readme PRIVATE cotan::cotan)

add_executable(components components.cpp)
target_link_libraries(components PRIVATE cotan::mpi cotan::npz cotan::onnx)

add_executable(export export.cpp)
target_link_libraries(export PRIVATE cotan::c)
cotan_generate_c(model COMMAND export)
add_executable(from_c from_c.c)
target_link_libraries(from_c PRIVATE model)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE cotan::cotan)
target_compile_options(train PRIVATE -Wall -Wextra -Wpedantic -Werror)
