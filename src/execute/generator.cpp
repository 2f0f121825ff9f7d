#include "execute/generator.h"

#include <algorithm>

#include "core/error.h"
#include "execute/passes.h"

namespace burnish {

Generator::Generator(Device& device, const Decoder& decoder, const ModelSpec& model, const Options& options)
    : device_(device),
      decoder_(decoder),
      dtype_(model.dtype),
      vocabulary_(model.decoder.vocabulary),
      options_(options),
      state_(decoder.push_state(device.arena(), options.longest)) {}

Batch Generator::upload(std::span<const int32_t> tokens, int64_t first_position) {
  const int64_t count = std::ssize(tokens);
  const Tensor matrix = device_.arena().push(DType::I32, 4, count + 1);
  std::vector<int32_t> host(4 * matrix.stride);
  std::ranges::copy(tokens, host.begin());
  for (int64_t i = 0; i < count; ++i) host[matrix.stride + i] = static_cast<int32_t>(first_position + i);
  host[2 * matrix.stride + 1] = static_cast<int32_t>(count);
  host[3 * matrix.stride] = static_cast<int32_t>(state_.tokens);
  device_.backend().upload(host.data(), {matrix.data, DType::I32, 1, std::ssize(host), std::ssize(host)});
  const auto row = [&](int64_t index, int64_t size) { return matrix.slice_rows(index, 1).slice_columns(0, size); };
  return {.tokens = row(0, count),
          .positions = row(1, count),
          .offsets = row(2, 2),
          .slots = row(2, 1),
          .earlier = row(3, 1)};
}

std::vector<float> Generator::logits_after(std::span<const int32_t> tokens) {
  check_sample({.input_ids = tokens}, options_.longest, vocabulary_);
  // A text that outgrows the short rotations takes the long ones from its start, so nothing cached holds.
  const int64_t longest_short = decoder_.longest_short_sample();
  const bool is_long = std::ssize(tokens) > longest_short;
  if (is_long != (std::ssize(cached_) > longest_short)) cached_.clear();
  const auto stale = std::ranges::mismatch(cached_, tokens.first(tokens.size() - 1)).in1;
  cached_.erase(state_.is_recurrent && stale != cached_.end() ? cached_.begin() : stale, cached_.end());
  state_.tokens = std::ssize(cached_);

  const Arena::Scope scope(device_.arena());
  const Batch batch = upload(tokens.subspan(cached_.size()), state_.tokens + (is_long ? longest_short : 0));
  const Pass pass{device_, batch, dtype_, {}, options_.adapters_off, &state_};
  const Retention retention{.mlp_rows = options_.mlp_rows, .forward_only = true};
  const Tensor hidden = decoder_.forward(pass, decoder_.embed(pass), retention).hidden;
  std::vector<float> logits = decoder_.head().read_logits(pass, hidden.slice_rows(hidden.rows - 1, 1));
  cached_.assign(tokens.begin(), tokens.end());
  return logits;
}

}  // namespace burnish
