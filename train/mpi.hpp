// Data-parallel training under mpirun. It is an optional part: link cotan::mpi. docs/mpi.md explains it.
#pragma once

#include <cotan/train/team.hpp>

namespace cotan {

/// All ranks of the job, or one process alone if no launcher started it. It starts MPI unless the program has, and then
/// ends it when the program exits. A rank that exits early ends the job. In a build without MPI, a launcher is an
/// error. Call it before anything runs on a GPU, and the ranks of a host share out its GPUs.
Team mpi_world();

}  // namespace cotan
