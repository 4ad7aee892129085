add_executable(cotan_bench main.cpp composed.cpp workloads.cpp)
target_compile_definitions(cotan_bench PRIVATE BENCH_SIZES="${CMAKE_CURRENT_SOURCE_DIR}/peers/sizes.json")
target_link_libraries(cotan_bench PRIVATE cotan::mpi command_line nlohmann_json::nlohmann_json)

find_package(Eigen3 QUIET)
if(TARGET cotan::c AND Eigen3_FOUND AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(exported)
endif()
