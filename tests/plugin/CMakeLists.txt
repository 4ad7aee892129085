# A shared library that links cotan statically, as docs/install.md describes, and a program that calls it.
add_library(plugin SHARED plugin.cpp)
set_target_properties(plugin PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(plugin PRIVATE -O0)  # so that each inline function that it uses has a symbol
target_link_libraries(plugin PRIVATE cotan::cotan)

add_executable(plugin_host host.cpp)
target_link_libraries(plugin_host PRIVATE plugin cotan::cotan)
add_test(NAME plugin COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh $<TARGET_FILE:plugin> $<TARGET_FILE:plugin_host>)
