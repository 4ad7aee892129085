# The target cotan::mpi. It exists without MPI too, so that a program needs no #ifdef to run as one process.

add_library(cotan_mpi train/mpi/world.cpp)
add_library(cotan::mpi ALIAS cotan_mpi)
target_link_libraries(cotan_mpi PUBLIC cotan::cotan)

if(COTAN_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS CXX QUIET)
endif()
if(COTAN_MPI AND MPI_FOUND)
  set(cotan_has_mpi ON)
  set(cotan_mpi_needs MPI)
  target_compile_definitions(cotan_mpi PRIVATE COTAN_WITH_MPI)
  target_link_libraries(cotan_mpi PRIVATE MPI::MPI_CXX)
else()
  cotan_lacks(COTAN_MPI STATUS "an MPI library")
endif()
