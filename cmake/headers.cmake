# Headers sit beside their sources and are included as <cotan/...>. So the build tree has a header of each such name,
# which includes the real one. Symbolic links would need a privilege on Windows.

set(cotan_include ${PROJECT_BINARY_DIR}/include)
list(TRANSFORM cotan_folders APPEND /*.hpp OUTPUT_VARIABLE patterns)
list(TRANSFORM cotan_folders APPEND /*.cuh OUTPUT_VARIABLE cuda_patterns)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns} ${cuda_patterns})
list(APPEND headers cotan.hpp eigen.hpp xtensor.hpp)

# Those of deleted headers go. So do the links in a build folder of release 1.1: writing through one would replace a source.
file(GLOB_RECURSE present RELATIVE ${cotan_include}/cotan ${cotan_include}/cotan/*)
list(REMOVE_ITEM present config.hpp)
foreach(entry IN LISTS present)
  if(NOT entry IN_LIST headers OR IS_SYMLINK ${cotan_include}/cotan/${entry})
    file(REMOVE ${cotan_include}/cotan/${entry})
  endif()
endforeach()

foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT ${cotan_include}/cotan/${header} CONTENT "#include \"@PROJECT_SOURCE_DIR@/@header@\"\n" @ONLY)
endforeach()
