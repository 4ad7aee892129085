# cmake --install, the files for find_package(cotan), and CPack's .deb and archive.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/cotan)

# Each component has an export of its own, so that a program needs the dependencies of only those that it asks for.
foreach(target IN ITEMS cotan cotan_c cotan_mpi cotan_npz cotan_onnx)
  if(TARGET ${target})
    string(REPLACE cotan_ "" component ${target})
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${component} INSTALL_RPATH $ORIGIN
                                               SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
    install(TARGETS ${target} EXPORT ${component}-targets)
    install(EXPORT ${component}-targets NAMESPACE cotan:: DESTINATION ${package_folder})
  endif()
endforeach()

set(header_folder ${CMAKE_INSTALL_INCLUDEDIR}/cotan)
install(FILES cotan.hpp eigen.hpp xtensor.hpp ${cotan_include}/cotan/config.hpp DESTINATION ${header_folder})
foreach(header IN LISTS cotan_public_headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${header_folder}/${folder})
endforeach()
install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)

# The pages link to the headers, which are installed elsewhere.
file(RELATIVE_PATH to_headers /${CMAKE_INSTALL_DOCDIR}/docs /${header_folder})
list(JOIN cotan_folders "/|" folders)
string(CONFIGURE [[
  cmake_path(APPEND CMAKE_INSTALL_PREFIX "@CMAKE_INSTALL_DOCDIR@/docs/*.md" OUTPUT_VARIABLE pattern)
  file(GLOB pages "$ENV{DESTDIR}${pattern}")
  foreach(page IN LISTS pages)
    file(READ "${page}" text)
    string(REGEX REPLACE "[(][.][.]/(@folders@/|[a-z]+[.]hpp)" "(@to_headers@/\\1" text "${text}")
    file(WRITE "${page}" "${text}")
  endforeach()
]] relink @ONLY)
install(CODE "${relink}")

configure_file(cmake/cotan-config.cmake.in cotan-config.cmake @ONLY)
write_basic_package_version_file(cotan-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/generate_c.cmake ${PROJECT_BINARY_DIR}/cotan-config.cmake ${PROJECT_BINARY_DIR}/cotan-config-version.cmake
        DESTINATION ${package_folder})

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The cotan project")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_NAME libcotan-dev)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "zlib1g-dev")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libeigen3-dev, libxtensor-dev, libonnx-dev, libprotobuf-dev, libopenmpi-dev, libzip-dev")
include(CPack)
