#include "engine/recovery/optimizer_file.h"

#include <algorithm>

#include "core/error.h"
#include "engine/recovery/inspection.h"
#include "io/safetensors.h"

namespace burnish {
namespace {

constexpr int64_t kValuesPerPiece = 1 << 21;

Tensor piece_of(const Tensor& vector, int64_t first) {
  return vector.slice_columns(first, std::min(kValuesPerPiece, vector.columns - first));
}

}  // namespace

void add_optimizer_state(FileSet& files, const OptimizerState& state, Backend& backend) {
  std::vector<TensorToWrite> tensors;
  for (const auto& [name, tensor] : state) {
    const auto write_values = [&backend, vector = tensor](OutputFile& file) {
      std::string bytes;
      for (int64_t first = 0; first < vector.columns; first += kValuesPerPiece) {
        const Tensor piece = piece_of(vector, first);
        bytes.resize(piece.bytes());
        backend.download(piece, bytes.data());
        file.write(bytes);
      }
    };
    tensors.push_back({std::string(name), tensor.dtype, {tensor.columns}, write_values});
  }
  files.add(kOptimizerFile, [&](OutputFile& file) { write_safetensors(file, tensors); });
}

void load_optimizer_state(const std::filesystem::path& folder, const OptimizerState& state, Backend& backend) {
  const Safetensors file = Safetensors::open_file(saved_file(folder, kOptimizerFile));
  for (const auto& [name, tensor] : state) {
    const StoredTensor* stored = file.find(name);
    if (stored == nullptr || stored->dtype != tensor.dtype || stored->shape != Shape{tensor.columns}) {
      refuse("{}: has no tensor `{}` of {} values in {}; use another checkpoint", file.source(), name, tensor.columns,
             name_of(tensor.dtype));
    }
    for (int64_t first = 0; first < tensor.columns; first += kValuesPerPiece) {
      const Tensor piece = piece_of(tensor, first);
      const auto bytes = stored->bytes.subspan(first * size_of(tensor.dtype), piece.bytes());
      backend.upload(bytes.data(), piece);
      drop_mapped_pages(bytes);
    }
  }
}

}  // namespace burnish
