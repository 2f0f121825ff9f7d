// The faults that BURNISH_TEST_FAULTS lists, each with the rank that it strikes: "slow-save@0 teardown-memory@1".
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <new>
#include <string>

#include <mpi.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

bool strikes(const std::string& fault) {
  const char* faults = std::getenv("BURNISH_TEST_FAULTS");
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  return faults != nullptr && rank != nullptr && std::string(faults).find(fault + "@" + rank) != std::string::npos;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" int fsync(int file) {
  std::error_code ignored;
  const auto path = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file), ignored);
  if (path.filename() == "adapter_model.safetensors") {
    if (strikes("slow-save")) ::sleep(8);
    if (strikes("failing-save")) {
      errno = ENOSPC;
      return -1;
    }
  }
  return static_cast<int>(::syscall(SYS_fsync, file));
}

extern "C" int MPI_Finalize() {
  const int result = PMPI_Finalize();
  if (strikes("teardown-memory")) throw std::bad_alloc();
  return result;
}

extern "C" int MPI_Ireduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op, int root,
                           MPI_Comm communicator, MPI_Request* request) {
  if (strikes("wrong-sum") && from != MPI_IN_PLACE) *static_cast<float*>(const_cast<void*>(from)) += 1;
  return PMPI_Ireduce(from, to, count, type, op, root, communicator, request);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
