#include "ranks/probe.h"

#include <vector>

#include "core/error.h"
#include "ops/arena.h"

namespace burnish {
namespace {

constexpr int64_t kValues = 1 << 20;                // Small messages may take another path than a step's.
constexpr std::chrono::seconds kLongestProbe{120};  // The first collective also sets up the links.

/// Small whole numbers, whose sums are exact in any order.
float value_of(int rank, int64_t index) { return static_cast<float>((rank % 16 + 1) * (index % 7 + 1)); }

}  // namespace

void probe_transport(Ranks& ranks, Backend& backend) {
  Arena arena(backend, kValues * size_of(DType::F32));
  const Tensor vector = arena.push(DType::F32, 1, kValues);
  std::vector<float> values(kValues);
  for (int64_t i = 0; i < kValues; ++i) values[i] = value_of(ranks.rank(), i);
  backend.upload(values.data(), vector);

  std::vector<Piece> pieces;
  float weight = 0;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    const int64_t first = kValues * rank / ranks.size();
    const Tensor part = vector.slice_columns(first, kValues * (rank + 1) / ranks.size() - first);
    pieces.push_back({part.data, part.bytes(), rank});
    weight += value_of(rank, 0);
  }
  try {
    ranks.start_reduce(pieces);
    if (!ranks.wait_for(ranks.start_broadcast(pieces), kLongestProbe)) {
      fail(
          "{} delivered nothing in a test, as happens where an IOMMU or ACS blocks the path between two GPUs; set "
          "NCCL_P2P_DISABLE=1, or start the kernel with `iommu=pt`",
          ranks.transport().name());
    }
  } catch (const std::exception& error) {
    ranks.abandon(error);  // Before its memory is freed.
    throw;
  }
  backend.download(vector, values.data());

  bool is_right = ranks.sum(value_of(ranks.rank(), 0)) == weight;
  for (int64_t i = 0; i < kValues; ++i) is_right &= values[i] == weight * value_of(0, i);
  if (is_right) return;
  fail("{} delivered wrong values in a test; check the links between the devices, with the vendor's own tests",
       ranks.transport().name());
}

}  // namespace burnish
