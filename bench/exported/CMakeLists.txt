# Like the ceiling, the exported C and Eigen are built for this very processor.
add_executable(export_models export_models.cpp)
target_link_libraries(export_models PRIVATE cotan::c command_line)

add_executable(exported_bench main.cpp eigen.cpp)
target_link_libraries(exported_bench PRIVATE cotan::cotan command_line Eigen3::Eigen)
set_source_files_properties(eigen.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native")
foreach(model IN ITEMS tiny gru lstm mlp cnn)
  cotan_generate_c(${model}_model COMMAND export_models ${model})
  target_compile_options(${model}_model PRIVATE -O3 -march=native)
  target_link_libraries(exported_bench PRIVATE ${model}_model)
endforeach()
