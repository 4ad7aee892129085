# These tests run C compilers. All but gcc are left out where they are not installed.
find_program(COTAN_TEST_GCC gcc)
find_program(COTAN_TEST_CLANG NAMES clang-16 clang)
find_program(COTAN_TEST_ARM_GCC arm-none-eabi-gcc)
find_program(COTAN_TEST_QEMU qemu-system-arm)
find_program(COTAN_TEST_ARM64_GCC aarch64-linux-gnu-gcc)
find_program(COTAN_TEST_QEMU_USER qemu-aarch64)
find_program(COTAN_TEST_NODE node)
if(NOT COTAN_TEST_GCC)
  return()
endif()

add_executable(c_tests harness.cpp c_export_test.cpp c_ops_test.cpp c_stream_test.cpp)
target_link_libraries(c_tests PRIVATE test_support test_cases cotan::c)
target_compile_definitions(c_tests PRIVATE TEST_GCC="${COTAN_TEST_GCC}" $<$<BOOL:${COTAN_TEST_CLANG}>:TEST_CLANG="${COTAN_TEST_CLANG}">)
foreach(name IN ITEMS c_export c_ops c_stream)
  add_test(NAME ${name} COMMAND c_tests --source-file=*/${name}_test.cpp)
  set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 " TIMEOUT 1800)
endforeach()

function(add_sensor_test target)
  if(COTAN_PROGRAMS)
    add_test(NAME c_on_${target} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/targets.sh ${target} $<TARGET_FILE_DIR:adapt_sensor> ${ARGN})
    set_tests_properties(c_on_${target} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
  endif()
endfunction()

# An emulated target is a command that compiles and one that runs the file `run`. A compiler can be installed without
# its linker or its C library, so it must first link an empty program.
function(add_emulated_target target macro compile run)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/empty.c "int main(void) { return 0; }\n")
  execute_process(COMMAND sh -c "${compile} empty.c -o empty" WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                  RESULT_VARIABLE status ERROR_QUIET)
  if(status EQUAL 0)
    target_compile_definitions(c_tests PRIVATE ${macro}="${compile}" ${macro}_RUN="${run}")
    add_sensor_test(${target} "${compile}" "${run}")
  endif()
endfunction()

if(COTAN_TEST_ARM_GCC AND COTAN_TEST_QEMU)
  # The program has the 4 MB at address 0. The heap starts at `end`, so it has the board's other 16 MB.
  add_emulated_target(cortex-m4 TEST_CORTEX_M4
    "${COTAN_TEST_ARM_GCC} -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 --specs=rdimon.specs \
-Wl,--section-start=.vectors=0,--defsym=end=0x21000000 '${CMAKE_CURRENT_SOURCE_DIR}/cortex_m4.s'"
    "${COTAN_TEST_QEMU} -machine mps2-an386 -nographic -monitor none -serial none -semihosting -kernel run")
endif()
if(COTAN_TEST_ARM64_GCC AND COTAN_TEST_QEMU_USER)
  add_emulated_target(neon TEST_NEON "${COTAN_TEST_ARM64_GCC} -static" "${COTAN_TEST_QEMU_USER} run")
endif()
if(COTAN_TEST_CLANG AND COTAN_TEST_NODE)
  add_emulated_target(wasm TEST_WASM "${COTAN_TEST_CLANG} --target=wasm32-wasi -msimd128"
    "${COTAN_TEST_NODE} --no-warnings --experimental-wasi-unstable-preview1 '${CMAKE_CURRENT_SOURCE_DIR}/wasi.js' run")
endif()
add_sensor_test(fortran)
