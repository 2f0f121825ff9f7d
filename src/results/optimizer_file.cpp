#include "results/optimizer_file.h"

#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "io/safetensors.h"
#include "results/inspection.h"

namespace burnish {
namespace {

constexpr int64_t kValuesPerPiece = 1 << 21;

Tensor piece_of(const Tensor& vector, int64_t first) {
  return vector.slice_columns(first, std::min(kValuesPerPiece, vector.columns - first));
}

/// The bytes of the piece of the whole vector that starts at `first`, with zeros where this rank lacks them.
std::string own_bytes(const Optimizer::StateTensor& part, int64_t first, Backend& backend) {
  const Optimizer::Range piece{first, std::min(first + kValuesPerPiece, part.whole_size())};
  const Optimizer::Range own = piece.within({part.before, part.before + part.tensor.columns});
  const int64_t value_bytes = size_of(part.tensor.dtype);
  std::string bytes(piece.size() * value_bytes, 0);
  if (own.size() > 0)
    backend.download(part.tensor.slice_columns(own.first - part.before, own.size()),
                     &bytes[(own.first - first) * value_bytes]);
  return bytes;
}

}  // namespace

void hand_over_optimizer_state(const OptimizerState& state, Backend& backend, Ranks& ranks) {
  size_t index = 0;
  int64_t first = 0;
  while (std::istringstream(ranks.exchange().front()) >> index >> first) {
    std::string bytes = own_bytes(state.at(index), first, backend);
    ranks.merge(std::as_writable_bytes(std::span(bytes)));
  }
}

void add_optimizer_state(FileSet& files, const OptimizerState& state, Backend& backend, Ranks& ranks) {
  std::vector<TensorToWrite> tensors;
  for (size_t index = 0; index < state.size(); ++index) {
    const Optimizer::StateTensor& part = state[index];
    const auto write_values = [&backend, &ranks, &part, index](OutputFile& file) {
      for (int64_t first = 0; first < part.whole_size(); first += kValuesPerPiece) {
        std::string bytes = own_bytes(part, first, backend);
        if (first + std::ssize(bytes) / size_of(part.tensor.dtype) > part.tensor.columns) {
          ranks.exchange(fmt::format("{} {}", index, first));
          ranks.merge(std::as_writable_bytes(std::span(bytes)));
        }
        file.write(bytes);
      }
    };
    tensors.push_back({std::string(part.name), part.tensor.dtype, {part.whole_size()}, write_values});
  }
  files.add(kOptimizerFile, [&](OutputFile& file) { write_safetensors(file, tensors); });
}

void load_optimizer_state(const std::filesystem::path& folder, const OptimizerState& state, Backend& backend) {
  const Safetensors file = Safetensors::open_file(saved_file(folder, kOptimizerFile));
  for (const Optimizer::StateTensor& part : state) {
    const auto& [name, tensor, before, after] = part;
    const StoredTensor* stored = file.find(name);
    if (stored == nullptr || stored->dtype != tensor.dtype || stored->shape != Shape{part.whole_size()}) {
      refuse("{}: has no tensor `{}` of {} values in {}; use another checkpoint", file.source(), name,
             part.whole_size(), name_of(tensor.dtype));
    }
    for (int64_t first = 0; first < tensor.columns; first += kValuesPerPiece) {
      const Tensor piece = piece_of(tensor, first);
      const auto bytes = stored->bytes.subspan((before + first) * size_of(tensor.dtype), piece.bytes());
      backend.upload(bytes.data(), piece);
      drop_mapped_pages(bytes);
    }
  }
}

}  // namespace burnish
