burnish_tests(ranks burnish_ranks burnish_reference burnish_train)

# Preloaded, it makes a rank's disk or teardown go wrong.
if(TARGET burnish_mpi)
  add_library(burnish_rank_faults MODULE rank_faults.cpp)
  target_link_libraries(burnish_rank_faults PRIVATE MPI::MPI_CXX)
endif()
