# The suite on a GPU. With COTAN_TEST_DEVICE=cuda, the tests that try every device try the GPU instead.
set(on_every_device op_cases kernels edge_cases indexing batch_norm_ops batch_norm batch_norm_numerics
                    batch_norm_reference batch_norm_variants optimizer extremes properties fusion scan attention recurrent transformer stream
                    stream_law stream_layout selection transforms targets average lbfgs linear_algebra spectrum)
set(only_on_gpu gpu queued_fit training)
foreach(name IN LISTS only_on_gpu)
  target_sources(cotan_tests PRIVATE ${name}_test.cpp)
endforeach()
foreach(name IN LISTS on_every_device only_on_gpu)
  add_test(NAME cuda_${name} COMMAND cotan_tests --source-file=*/${name}_test.cpp)
  set_tests_properties(cuda_${name} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: CUDA" LABELS gpu)
endforeach()
if(COTAN_PROGRAMS)
  add_test(NAME cuda_programs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/programs.sh $<TARGET_FILE_DIR:spirals>)
  set_tests_properties(cuda_programs PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
endif()

# The same on the simulator. Its objects come first when linking, so nothing is taken from nvcc's or from the runtime.
# It needs a cuDNN that can plan for a GPU which is not there.
file(STRINGS ${COTAN_CUDNN_INCLUDE}/cudnn_graph.h plans_without_device REGEX CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP)
if(NOT BUILD_SHARED_LIBS AND plans_without_device)
  set(example ${PROJECT_SOURCE_DIR}/examples/custom_cuda_op.cu)
  set_source_files_properties(${cotan_kernels} ${example} PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)
  add_library(simulator OBJECT simulator/runtime.cpp simulator/cublas.cpp simulator/cudnn.cpp simulator/cudnn_graph.cpp
                               ${cotan_kernels} ${PROJECT_SOURCE_DIR}/engine/cuda/choice.cpp)
  cotan_declare_architectures(${cotan_default_architectures})  # whichever GPUs this build is for
  target_compile_options(simulator PRIVATE -O2)
  target_compile_definitions(simulator PUBLIC COTAN_SIMULATED_GPU)
  target_include_directories(simulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${COTAN_CUDNN_INCLUDE})
  target_link_libraries(simulator PUBLIC cotan::cotan ${COTAN_CUDNN_LIBRARY} ${CMAKE_DL_LIBS})

  function(add_simulated name)
    add_executable(simulated_${name} ${ARGN})
    set_target_properties(simulated_${name} PROPERTIES OUTPUT_NAME ${name} ENABLE_EXPORTS ON
                                                       RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_link_libraries(simulated_${name} PRIVATE simulator)
  endfunction()

  add_simulated(cotan_tests $<TARGET_OBJECTS:cotan_tests> counts_test.cpp libraries_test.cpp)
  target_link_libraries(simulated_cotan_tests PRIVATE $<TARGET_PROPERTY:cotan_tests,LINK_LIBRARIES> test_support test_cases)
  foreach(name IN LISTS on_every_device only_on_gpu ITEMS counts libraries)
    add_test(NAME simulated_${name} COMMAND simulated_cotan_tests --source-file=*/${name}_test.cpp)
  endforeach()

  if(cotan_has_mpi)
    add_simulated(ranks_test ranks_test.cpp)
    target_link_libraries(simulated_ranks_test PRIVATE test_support cotan::mpi)
    add_test(NAME simulated_ranks COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/ranks.sh ${MPIEXEC_EXECUTABLE} $<TARGET_FILE:simulated_ranks_test>)
  endif()

  if(COTAN_PROGRAMS)
    add_simulated(custom_cuda_op ${example})
    add_simulated(cotan_bench $<TARGET_OBJECTS:cotan_bench>)
    foreach(program IN ITEMS custom_cuda_op cotan_bench)
      target_link_libraries(simulated_${program} PRIVATE cotan::mpi command_line)
    endforeach()
    add_test(NAME simulated_programs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/programs.sh ${CMAKE_CURRENT_BINARY_DIR})
  endif()
endif()

get_directory_property(all_tests TESTS)
set_tests_properties(${all_tests} PROPERTIES TIMEOUT 900 FAIL_REGULAR_EXPRESSION "test cases: +0 "
                                             ENVIRONMENT "COTAN_TEST_DEVICE=cuda")
