# The optional target cotan::onnx. It needs only ONNX's schema, since Debian's checker is too old for current models.

find_package(Protobuf CONFIG QUIET)  # where it has a package file, ONNX loads that, and it clashes with CMake's module
if(NOT Protobuf_FOUND)
  find_package(Protobuf QUIET)
endif()
if(Protobuf_FOUND)
  find_package(ONNX QUIET)
endif()
if(NOT ONNX_FOUND)
  cotan_lacks(COTAN_ONNX STATUS "ONNX and protobuf")
  return()
endif()

file(GLOB_RECURSE onnx_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/io/onnx/*.cpp)
add_library(cotan_onnx ${onnx_sources})
add_library(cotan::onnx ALIAS cotan_onnx)
if(TARGET ONNX::onnx_proto)
  set(cotan_onnx_schema ONNX::onnx_proto)
else()
  set(cotan_onnx_schema onnx_proto)
endif()
list(APPEND cotan_onnx_schema protobuf::libprotobuf)
target_link_libraries(cotan_onnx PUBLIC cotan::cotan PRIVATE ${cotan_onnx_schema})
