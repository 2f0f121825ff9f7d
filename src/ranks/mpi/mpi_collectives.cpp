// Collectives in host memory. None of them blocks inside MPI, so that a wait can be given up.
#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include <mpi.h>

#include "core/error.h"
#include "ranks/collectives.h"

namespace burnish {
namespace {

/// MPI counts in ints, and takes scratch memory of a reduction's size.
constexpr int64_t kMostBytes = int64_t{16} << 20;

void check_mpi(int result, std::string_view action) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  int has_ended = 0;
  MPI_Finalized(&has_ended);
  if (has_ended == 0) MPI_Error_string(result, text.data(), &length);
  fail("MPI could not {}: {}", action, length > 0 ? text.data() : std::to_string(result));
}

/// Calls visit(offset, bytes) for each part.
template <typename Visit>
void in_parts(int64_t bytes, Visit visit) {
  for (int64_t first = 0; first < bytes; first += kMostBytes)
    visit(first, static_cast<int>(std::min(kMostBytes, bytes - first)));
}

void* at(void* data, int64_t offset) { return static_cast<std::byte*>(data) + offset; }

class MpiCollectives final : public Collectives {
 public:
  std::string name() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    const std::string version = text.data();
    return version.substr(0, version.find_first_of(",\n"));
  }

  void connect(int rank, int size, const std::string& /*id*/, std::function<void()> check) override {
    int has_started = 0;
    MPI_Initialized(&has_started);
    if (has_started != 0) fail("MPI starts only once in a process, and this one has used it; train in a new process");
    int level = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level), "start");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int mpi_size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &mpi_size);
    if (rank_ != rank || mpi_size != size) {
      fail(
          "this is rank {} of {}, but to MPI it is rank {} of {}; start it with MPI's own mpirun, or `srun --mpi=pmix`",
          rank, size, rank_, mpi_size);
    }
    check_ = std::move(check);
  }

  void reduce(std::span<const Piece> pieces) override {
    for (const Piece& piece : pieces) {
      const bool is_own = piece.owner == rank_;
      in_parts(piece.bytes, [&](int64_t first, int bytes) {
        check_mpi(MPI_Ireduce(is_own && piece.at_home() == piece.data ? MPI_IN_PLACE : at(piece.data, first),
                              is_own ? at(piece.at_home(), first) : nullptr, bytes / static_cast<int>(sizeof(float)),
                              MPI_FLOAT, MPI_SUM, piece.owner, MPI_COMM_WORLD, next_request()),
                  "start a sum");
      });
    }
    finish();
  }

  void broadcast(std::span<const Piece> pieces) override {
    for (const Piece& piece : pieces) {
      if (piece.at_home() != piece.data) std::memcpy(piece.data, piece.home, piece.bytes);
      in_parts(piece.bytes, [&](int64_t first, int bytes) {
        check_mpi(MPI_Ibcast(at(piece.data, first), bytes, MPI_BYTE, piece.owner, MPI_COMM_WORLD, next_request()),
                  "start a broadcast");
      });
    }
    finish();
  }

  void merge(std::span<std::byte> all) override {
    in_parts(std::ssize(all), [&](int64_t first, int bytes) {
      check_mpi(MPI_Iallreduce(MPI_IN_PLACE, &all[first], bytes, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD, next_request()),
                "start a merge");
    });
    finish();
  }

  void close() override { check_mpi(MPI_Finalize(), "end"); }

 private:
  MPI_Request* next_request() {
    constexpr size_t kMostAtOnce = 4;
    if (requests_.size() == kMostAtOnce) finish();
    return &requests_.emplace_back();
  }

  void finish() {
    const auto is_done = [this] {
      int done = 0;
      check_mpi(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE),
                "finish a collective");
      return done != 0;
    };
    poll_until(is_done, check_);
    requests_.clear();
  }

  int rank_ = 0;
  std::function<void()> check_;
  std::vector<MPI_Request> requests_;
};

}  // namespace
}  // namespace burnish

burnish::Collectives* burnish_create_collectives(burnish::Backend& /*backend*/) { return new burnish::MpiCollectives; }
