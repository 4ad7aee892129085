// Which GPU a process uses, and whether it can. These functions exist only if `has_cuda`.
#pragma once

#include <string>

namespace cotan::cuda {

/// Why there is no GPU to use, or nothing. It takes none of any GPU's memory.
std::string obstacle();

/// Whether code for `architectures`, which are CMake's with spaces between them, runs on a GPU such as sm_86. A list
/// without numbers says nothing, and so rules nothing out.
bool has_code_for(const std::string& architectures, int gpu);

}  // namespace cotan::cuda
