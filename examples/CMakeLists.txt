find_package(CLI11 REQUIRED)

# CLI11 is slow to compile, so the programs share one copy of it behind a small interface.
add_library(command_line STATIC command_line.cpp)
target_include_directories(command_line PUBLIC .)
target_link_libraries(command_line PRIVATE CLI11::CLI11)

function(add_program name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE cotan::cotan command_line ${ARGN})
endfunction()

add_program(fashion_mnist cotan::mpi)
add_program(spirals)
add_program(compare_norms)
add_program(train_csv)
add_program(resnet)
add_program(resnet18)
add_program(gan)
add_program(gru)
add_program(language_model)
add_program(pinn)
add_program(sac)
add_program(large_data)

if(TARGET cotan::onnx)
  add_program(run_onnx cotan::onnx)
endif()

find_package(PNG QUIET)
if(PNG_FOUND)
  add_program(vae PNG::PNG)
endif()

find_package(xtensor QUIET)
if(xtensor_FOUND)
  add_program(check_custom_op xtensor)
endif()

if(COTAN_WITH_CUDA)
  add_executable(custom_cuda_op custom_cuda_op.cu)
  target_link_libraries(custom_cuda_op PRIVATE cotan::cotan command_line)
endif()
