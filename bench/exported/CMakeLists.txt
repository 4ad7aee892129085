# Like the ceiling, the exported C and Eigen are built for this very processor.
add_executable(export_models export_models.cpp)
target_link_libraries(export_models PRIVATE cotan::c command_line)

add_executable(training_step training_step.cpp ../composed.cpp)
target_link_libraries(training_step PRIVATE cotan::c command_line nlohmann_json::nlohmann_json)

add_executable(exported_bench main.cpp eigen.cpp)
target_link_libraries(exported_bench PRIVATE cotan::cotan command_line Eigen3::Eigen)
set_source_files_properties(eigen.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native")
foreach(model IN ITEMS tiny gru lstm mlp cnn wavenet lstm24 lstm24_avx2)
  cotan_generate_c(${model}_model COMMAND export_models ${model})
  target_compile_options(${model}_model PRIVATE -O3 -march=native)
endforeach()
target_link_libraries(exported_bench PRIVATE tiny_model gru_model lstm_model mlp_model cnn_model)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(lstm24_avx2_model PRIVATE -mno-avx512f)
endif()

add_executable(stream_bench streams.cpp)
target_link_libraries(stream_bench PRIVATE cotan::cotan command_line wavenet_model lstm24_model lstm24_avx2_model gru_model lstm_model)
