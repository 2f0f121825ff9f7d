#include "nn/vocabulary_matrix.h"

namespace burnish {

VocabularyMatrix::VocabularyMatrix(const BuildContext& context, Path path)
    : weight(context.arena.push(context.model.dtype, context.model.decoder.vocabulary, context.model.decoder.width)) {
  const Site site{.path = path};
  if (const Tensor gradient = context.add_base(site, Role::Weight, weight)) trained.push_back({.gradient = gradient});
  if (!context.model.trained_tokens.contains(path)) return;
  const std::vector<int32_t>& tokens = context.model.trained_tokens.at(path);
  const Parameter rows = context.parameters.add_trainable(site, Role::TokenRows, std::ssize(tokens), weight.columns);
  for (int64_t first = 0, end = 1; end <= std::ssize(tokens); ++end) {
    if (end < std::ssize(tokens) && tokens[end] == tokens[end - 1] + 1) continue;
    trained.push_back(
        {tokens[first], rows.gradient.slice_rows(first, end - first), rows.value.slice_rows(first, end - first)});
    first = end;
  }
}

void VocabularyMatrix::stage(Device& device, bool starts) const {
  for (const auto& [first, gradient, value] : trained) {
    if (!value) continue;
    const Tensor rows = weight.slice_rows(first, value.rows);
    if (starts) device.write(device.read(rows), value);
    device.run(op::Copy{value, rows});
  }
}

}  // namespace burnish
