# The optional target cotan::c. It needs nothing but cotan itself.

file(GLOB c_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/io/c/*.cpp)
add_library(cotan_c ${c_sources})
add_library(cotan::c ALIAS cotan_c)
target_link_libraries(cotan_c PUBLIC cotan::cotan)
target_compile_options(cotan_c PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)  # GCC 12 misreads "a" + string

include(${CMAKE_CURRENT_LIST_DIR}/generate_c.cmake)
