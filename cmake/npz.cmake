# The optional target cotan::npz. libzip's own package file wants its command-line tools, which Debian ships apart.

find_path(LIBZIP_INCLUDE_DIR zip.h)
find_library(LIBZIP_LIBRARY zip)
if(NOT LIBZIP_INCLUDE_DIR OR NOT LIBZIP_LIBRARY)
  cotan_lacks(COTAN_NPZ STATUS "libzip")
  return()
endif()

add_library(cotan_npz io/npz/npz.cpp)
add_library(cotan::npz ALIAS cotan_npz)
target_include_directories(cotan_npz SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})
target_link_libraries(cotan_npz PUBLIC cotan::cotan PRIVATE ${LIBZIP_LIBRARY})
