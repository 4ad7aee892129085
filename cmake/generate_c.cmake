# cotan_generate_c(<name> COMMAND <program> [<argument>...] [DEPENDS <file>...])
#
# Adds a static library <name> from a C file, which is written again whenever the program or one of the files changes.
# The program is a target or a path, and gets the C file's path as its last argument. Whatever links the library can
# include "<name>.h". The project must have the language C.
function(cotan_generate_c name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "COMMAND;DEPENDS")
  if(NOT given_COMMAND OR given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: cotan_generate_c(<name> COMMAND <program> [<argument>...] [DEPENDS <file>...])")
  endif()
  if(NOT CMAKE_C_COMPILER_LOADED)
    message(FATAL_ERROR "cotan_generate_c needs the language C: add it to project(... LANGUAGES C CXX)")
  endif()
  list(GET given_COMMAND 0 program)
  if(TARGET ${program} OR IS_ABSOLUTE ${program})
    list(APPEND given_DEPENDS ${program})
  endif()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}_c)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${folder}/${name}.c ${folder}/${name}.h COMMAND ${given_COMMAND} ${folder}/${name}.c
                     DEPENDS ${given_DEPENDS} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)
  add_library(${name} STATIC ${folder}/${name}.c)
  target_include_directories(${name} PUBLIC ${folder})
  target_link_libraries(${name} PUBLIC $<$<BOOL:${UNIX}>:m>)
endfunction()
