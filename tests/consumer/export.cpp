// Writes the C file that from_c.c calls.
#include <cotan/cotan.hpp>
#include <cotan/io/c.hpp>

int main(int argc, char** argv) { cotan::export_c(cotan::ReLU(), {{cotan::DType::f32, {2}}}, argv[argc - 1]); }
