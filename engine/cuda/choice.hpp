// Which GPU a process uses, and whether it can. These functions exist only if `has_cuda`.
#pragma once

#include <string>

namespace cotan::cuda {

/// The processes of one host take its visible GPUs in turn. This has no effect once a GPU is in use.
void set_rank_on_host(int rank);

/// Makes the process's GPU the calling thread's, since CUDA starts every thread on GPU 0. The first call settles which
/// it is, and only that one can throw.
void use_gpu();

/// Why there is no GPU to use, or nothing. It takes none of any GPU's memory.
std::string obstacle();

/// Whether code for `architectures`, which are CMake's with spaces between them, runs on a GPU such as sm_86. A list
/// without numbers says nothing, and so rules nothing out.
bool has_code_for(const std::string& architectures, int gpu);

}  // namespace cotan::cuda
