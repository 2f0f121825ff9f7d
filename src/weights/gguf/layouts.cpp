#include "weights/gguf/layouts.h"

#include <cmath>
#include <utility>

namespace burnish::gguf {
namespace {

template <typename Branch>
const Branch* branch_at(const DecoderSpec& decoder, Site site) {
  return site.layer == kNoLayer ? nullptr : decoder.layers[site.layer].find<Branch>();
}

/// transformers rotates element i of a head with element i + head_size / 2. This puts each such pair side by side.
Order adjacent_pairs(int64_t head_size) {
  return [=](int64_t index) {
    const int64_t place = index % head_size;
    return index - place + place / 2 + place % 2 * (head_size / 2);
  };
}

/// In transformers the value heads of one key head lie together. llama.cpp cycles through the key heads, so its head h
/// reads key head h mod key_heads. The heads start at `first`, and have `size` elements each.
Order cycled_heads(const DeltaNetSpec& spec, int64_t first, int64_t size) {
  return [=, key_heads = spec.key_heads, ratio = spec.value_heads / spec.key_heads](int64_t index) {
    if (index < first) return index;
    const int64_t head = (index - first) / size;
    return index + (head % key_heads * ratio + head / key_heads - head) * size;
  };
}

/// Empty if they stay in order.
Order order_of_outputs(Site site, const Architecture& architecture, const DecoderSpec& decoder) {
  const Path path = site.path;
  if (const auto* net = branch_at<DeltaNetSpec>(decoder, site)) {
    if (path == net->qkv || path == net->filter) return cycled_heads(*net, 2 * net->key_width(), net->value_size);
    if (path == net->gate) return cycled_heads(*net, 0, net->value_size);
    if (path == net->strength || path == net->decay || path == net->log_rates || path == net->decay_bias)
      return cycled_heads(*net, 0, 1);
  }
  const auto* attention = branch_at<AttentionSpec>(decoder, site);
  const bool is_paired = architecture.adjacent_pairs && attention != nullptr &&
                         (path == attention->qkv.at(0) || path == attention->qkv.at(1));
  return is_paired ? adjacent_pairs(attention->head_size) : Order();
}

/// The gains of the queries' norm also make up for what llama.cpp lacks in the scale of the scores.
Rows rows_of_gains(const StoredTensor& stored, Site site, const Architecture& architecture,
                   const DecoderSpec& decoder) {
  Rows rows = rows_of(stored);
  if (const float offset = decoder.gain_offset_of(site.path); offset != 0)
    rows = mapped(std::move(rows), [=](int64_t /*row*/, int64_t /*column*/, float gain) { return gain + offset; });
  const auto* attention = branch_at<AttentionSpec>(decoder, site);
  if (attention == nullptr || site.path != attention->query_norm) return rows;
  const int64_t turning = 2 * std::ssize(decoder.ropes.at(attention->rope).inverse_frequencies);
  const float sharpening = architecture.rope_scale_in_gains * architecture.rope_scale_in_gains;
  return mapped(std::move(rows),
                [=, scale = architecture.own.query_gain_scale](int64_t /*row*/, int64_t column, float gain) {
                  return gain * scale * (column < turning ? sharpening : 1);
                });
}

/// llama.cpp has one epsilon for all norms. A norm of c x with epsilon c² e is that of x with epsilon e.
Rows scaled_for_epsilon(Rows rows, Site site, const LatentSpec& latent, float epsilon) {
  if (site.path != latent.query_down && site.path != latent.key_down) return rows;
  const int64_t normed = site.path == latent.query_down ? latent.query_rank : latent.key_rank;
  const float factor = std::sqrt(epsilon / latent.norm_epsilon);
  return mapped(std::move(rows),
                [=](int64_t row, int64_t /*column*/, float value) { return row < normed ? factor * value : value; });
}

}  // namespace

Rows rows_by_output(const StoredTensor& stored, Site site, const Architecture& architecture,
                    const DecoderSpec& decoder) {
  const Order order = order_of_outputs(site, architecture, decoder);
  return order ? rows_in_order(stored, order) : rows_of(stored);
}

Rows with_inputs_in_order(Rows rows, Site site, const DecoderSpec& decoder) {
  const auto* net = branch_at<DeltaNetSpec>(decoder, site);
  if (net == nullptr || site.path != net->output) return rows;
  return with_columns_in_order(std::move(rows), cycled_heads(*net, 0, net->value_size));
}

Rows rows_of_parameter(const StoredTensor& stored, Site site, const Architecture& architecture,
                       const DecoderSpec& decoder) {
  if (site.is_norm()) return rows_of_gains(stored, site, architecture, decoder);
  Rows rows = with_inputs_in_order(rows_by_output(stored, site, architecture, decoder), site, decoder);
  if (const auto* net = branch_at<DeltaNetSpec>(decoder, site); net != nullptr && site.path == net->log_rates)
    return mapped(std::move(rows), [](int64_t /*row*/, int64_t /*column*/, float log) { return -std::exp(log); });
  const auto* attention = branch_at<AttentionSpec>(decoder, site);
  if (attention == nullptr || !attention->latent) return rows;
  return scaled_for_epsilon(std::move(rows), site, *attention->latent, decoder.norm_epsilon);
}

Rows rows_of_latent_keys(const StoredTensor& key_up, const AttentionSpec& attention) {
  const int64_t rank = attention.latent.value().key_rank;
  const int64_t unrotated = attention.head_size - attention.latent.value().rotated;
  const int64_t head_values = (unrotated + attention.head_size) * rank;
  return {.stored = &key_up,
          .count = attention.key_heads * rank,
          .columns = unrotated,
          .start = [=](int64_t row) { return row / rank * head_values + row % rank; },
          .stride = rank};
}

Rows rows_of_latent_values(const StoredTensor& key_up, const AttentionSpec& attention) {
  const int64_t rank = attention.latent.value().key_rank;
  const int64_t size = attention.head_size;
  const int64_t unrotated = size - attention.latent.value().rotated;
  return {.stored = &key_up, .count = attention.key_heads * size, .columns = rank, .start = [=](int64_t row) {
            return (row + (row / size + 1) * unrotated) * rank;
          }};
}

}  // namespace burnish::gguf
