find_package(doctest REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(xtensor REQUIRED)
find_package(Threads REQUIRED)

# The tests that are shell scripts use GNU's tools, and start programs without an emulator.
if(CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT CMAKE_CROSSCOMPILING)
  set(runs_scripts ON)
endif()

add_library(test_support OBJECT support.cpp)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data" DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
if(MINGW)  # a unity file has more sections than a plain object can hold
  target_compile_options(test_support PUBLIC -Wa,-mbig-obj)
endif()
target_compile_options(test_support PUBLIC -O1)  # the time goes into the library, and tests are slow to optimize
target_link_libraries(test_support PUBLIC cotan::cotan doctest::doctest nlohmann_json::nlohmann_json xtensor ZLIB::ZLIB Threads::Threads)

# Each FOLDER/NAME_test.cpp is a CTest called NAME.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(FILTER test_sources EXCLUDE REGEX "^(c|cuda)/")
if(NOT TARGET cotan::onnx)
  list(FILTER test_sources EXCLUDE REGEX ^onnx/)
endif()
if(NOT TARGET cotan::npz)
  list(FILTER test_sources EXCLUDE REGEX /npz_test)
endif()
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize=thread")  # those that start threads
  list(FILTER test_sources INCLUDE REGEX "/(threads|properties|fusion|scan|attention|products|tiles|sharing|worker_choice|kernels|edge_cases|program|trainer|resume|source)_test")
  # ThreadSanitizer makes them 40 times slower. These two cases have graphs that are too small to start a thread.
  set(arguments_of_properties "--test-case-exclude=gradients of random graphs*,no rule*")
  set(environment_of_products COTAN_SEEDS=20)
endif()
add_library(test_cases OBJECT causal_models.cpp compiler/random_graphs.cpp ops/cases.cpp)
target_link_libraries(test_cases PRIVATE test_support)
add_executable(cotan_tests ${test_sources})
target_link_libraries(cotan_tests PRIVATE test_support test_cases)
if(TARGET cotan::npz)
  target_link_libraries(cotan_tests PRIVATE cotan::npz)
endif()
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize")
  target_compile_definitions(cotan_tests PRIVATE COTAN_SANITIZED)
endif()
# cotan does not use OpenMP, but the program that calls it may.
find_package(OpenMP COMPONENTS CXX QUIET)
if(OpenMP_FOUND AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize")
  # For one file only: with OpenMP, Clang 16 refuses lambdas that capture structured bindings.
  separate_arguments(openmp_flags NATIVE_COMMAND ${OpenMP_CXX_FLAGS})
  set_source_files_properties(run/threads_test.cpp PROPERTIES COMPILE_OPTIONS "${openmp_flags}")
  target_link_libraries(cotan_tests PRIVATE ${OpenMP_CXX_LIBRARIES})
endif()
if(TARGET cotan::onnx)
  target_link_libraries(cotan_tests PRIVATE cotan::onnx ${cotan_onnx_schema})
endif()
if(TARGET cotan::onnx AND TARGET cotan::npz)
  add_subdirectory(fuzz)
endif()
foreach(source IN LISTS test_sources)
  string(REGEX REPLACE ".*/(.*)_test.cpp" "\\1" name ${source})
  add_test(NAME ${name} COMMAND cotan_tests --source-file=*/${source} ${arguments_of_${name}})
  set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 " SKIP_REGULAR_EXPRESSION "skipped: [A-Za-z]"
                                          ENVIRONMENT "${environment_of_${name}}")
endforeach()

add_executable(sequence_layers interop/sequence_layers.cpp)  # for scripts/interop
target_compile_options(sequence_layers PRIVATE -O0)
target_link_libraries(sequence_layers PRIVATE cotan::cotan nlohmann_json::nlohmann_json)
if(TARGET cotan::onnx)
  add_executable(fine_tune interop/fine_tune.cpp)
  target_link_libraries(fine_tune PRIVATE cotan::onnx)
endif()

# The same again, with a variable of the environment set.
function(repeat_test name setting)
  get_test_property(${name} FAIL_REGULAR_EXPRESSION failure)
  add_test(NAME ${name}_${setting} COMMAND cotan_tests --source-file=*/${name}_test.cpp ${ARGN})
  set_tests_properties(${name}_${setting} PROPERTIES ENVIRONMENT ${setting} FAIL_REGULAR_EXPRESSION "${failure}")
endfunction()

repeat_test(threads OMP_PROC_BIND=true)
repeat_test(threads OMP_NUM_THREADS=5,2 "--test-case=the default count*")

if(runs_scripts AND TARGET cotan::c)
  add_subdirectory(c)
endif()
if(COTAN_WITH_CUDA)
  add_subdirectory(cuda)
endif()

# This one replaces malloc, so it is a program of its own, and cannot run beside a sanitizer that does the same.
if(CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize")
  add_executable(allocation_test allocation_test.cpp)
  target_link_libraries(allocation_test PRIVATE test_support)
  if(TARGET cotan::onnx)
    target_compile_definitions(allocation_test PRIVATE COTAN_WITH_ONNX)
    target_link_libraries(allocation_test PRIVATE cotan::onnx)
  endif()
  add_test(NAME allocation COMMAND allocation_test "--test-case-exclude=*small heap")
  add_test(NAME heap COMMAND allocation_test "--test-case=*small heap")  # alone, since others leave holes in the heap
  set_tests_properties(heap PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 ")

  foreach(isa IN LISTS cotan_isas)
    add_test(NAME symbols_${isa} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/symbols.sh $<TARGET_OBJECTS:cotan_${isa}> COMMAND_EXPAND_LISTS)
  endforeach()
endif()

if(runs_scripts AND NOT BUILD_SHARED_LIBS AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize")
  add_subdirectory(plugin)
endif()

if(cotan_has_mpi)
  add_executable(mpi_test mpi_test.cpp)
  target_link_libraries(mpi_test PRIVATE test_support cotan::mpi MPI::MPI_CXX)
  add_test(NAME mpi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mpi.sh ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:mpi_test>)
endif()
if(cotan_has_mpi AND runs_scripts)
  add_test(NAME mpi_hosts COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mpi_hosts.sh ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:mpi_test>)
  set_tests_properties(mpi_hosts PROPERTIES SKIP_RETURN_CODE 77)
endif()

# Every C++ block in the docs compiles, and the README's program and the tutorial run.
function(add_snippets name joined)
  add_custom_command(OUTPUT ${name}.cpp DEPENDS snippets.awk ${ARGN}
                     COMMAND awk -v joined=${joined} -f ${CMAKE_CURRENT_SOURCE_DIR}/snippets.awk ${ARGN} > ${name}.cpp)
  add_executable(${name} ${name}.cpp)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${name} PRIVATE -O0 -Wno-unused-parameter -Wno-unused-variable)
  target_link_libraries(${name} PRIVATE cotan::cotan)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_snippets(tutorial 1 ${PROJECT_SOURCE_DIR}/docs/tutorial.md)
set_tests_properties(tutorial PROPERTIES PASS_REGULAR_EXPRESSION "{3, 12, 27}.*\naccuracy (1|0\\.9[5-9]).*passed")
if(TARGET cotan::c AND TARGET cotan::onnx AND TARGET cotan::npz)
  file(GLOB pages CONFIGURE_DEPENDS ../README.md ../docs/*.md)
  list(FILTER pages EXCLUDE REGEX "/tutorial.md$")
  add_snippets(readme 0 ${pages})
  target_link_libraries(readme PRIVATE cotan::c cotan::onnx cotan::npz cotan::mpi xtensor)
  set_tests_properties(readme PROPERTIES PASS_REGULAR_EXPRESSION "accuracy (1|0\\.9[5-9]).*Cube")
endif()

if(TARGET adapt_sensor)
  add_test(NAME adapt_sensor COMMAND adapt_sensor)
  set_tests_properties(adapt_sensor PROPERTIES PASS_REGULAR_EXPRESSION "frozen 0\\.0[3-5].*adapted 0\\.00[01]")
endif()

if(runs_scripts)
  list(JOIN cotan_public_headers " " headers)
  list(TRANSFORM cotan_folders REPLACE ".+" "\\0=$<JOIN:$<TARGET_OBJECTS:cotan_\\0>,$<COMMA>>" OUTPUT_VARIABLE objects)
  add_test(NAME folders COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/folders.sh ${headers} ${objects} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()
if(runs_scripts AND COTAN_PROGRAMS)
  add_test(NAME programs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/programs.sh $<TARGET_FILE_DIR:spirals>)
endif()

get_directory_property(all_tests TESTS)
set_tests_properties(${all_tests} PROPERTIES TIMEOUT $<IF:$<BOOL:${CMAKE_CROSSCOMPILING}>,7200,900>)
