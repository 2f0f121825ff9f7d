#include "weights/fused_experts.h"

#include <utility>

#include "core/error.h"
#include "nn/decoder.h"

namespace burnish {

void fuse_loose_experts(const BaseWeights& base, const DecoderSpec& decoder, Shards& shards) {
  std::map<std::string, TensorToWrite*> by_name;
  for (auto& [file, tensors] : shards) {
    for (TensorToWrite& tensor : tensors) by_name[tensor.name] = &tensor;
  }
  for (const Parameter& parameter : list_parameters({.decoder = decoder})) {
    const Site site = parameter.site;
    if (!site.is_of_experts() || !site.path.name().starts_with("experts.")) continue;
    const std::vector<TensorPiece> pieces = base.pieces_of(parameter);
    if (pieces.front().shape == stored_shape(decoder, parameter)) continue;

    // The whole takes its first piece's place, and the others are left empty.
    TensorToWrite& whole = *by_name.at(pieces.front().name);
    const DType dtype = whole.dtype;
    std::vector<TensorToWrite> parts;
    for (const TensorPiece& piece : pieces) {
      parts.push_back(std::exchange(*by_name.at(piece.name), {}));
      if (parts.back().dtype == dtype) continue;
      refuse("{}: `{}` has another type than the other experts; give them all one", base.file().source(), piece.name);
    }
    whole = {tensor_name(parameter, find_layout(base.file())), dtype, stored_shape(decoder, parameter),
             [parts = std::move(parts)](OutputFile& file) {
               for (const TensorToWrite& part : parts) part.write_values(file);
             }};
  }
  for (auto& [file, tensors] : shards)
    std::erase_if(tensors, [](const TensorToWrite& tensor) { return tensor.name.empty(); });
  std::erase_if(shards, [](const auto& shard) { return shard.second.empty(); });
}

}  // namespace burnish
