// What modules are given when they are built, and when they run.
#pragma once

#include <map>

#include "nn/parameters.h"
#include "nn/rotations.h"
#include "nn/shared_rows.h"
#include "nn/spec.h"
#include "ops/device.h"

namespace burnish {

/// One of the model's own parameters, in fp32.
struct Vector {
  Tensor values;
  Tensor gradient;  ///< Absent if it is frozen.
};

struct BuildContext {
  const ModelSpec& model;
  Arena& arena;
  Parameters& parameters;
  std::span<const Rotations> rotations{};  ///< For each of the decoder's `ropes`.

  /// Lists one of the model's own parameters, which forward reads from `working`. Returns its gradient, if it is
  /// trained.
  Tensor add_base(Site site, Role role, const Tensor& working) const;
  /// Pushes and lists one, unless the site's path is absent.
  Vector add_vector(Site site, int64_t size, Role role = Role::Weight) const;
  /// Pushes and lists a parameter that is never trained.
  Tensor add_frozen(Site site, Role role, DType dtype, int64_t rows, int64_t columns) const;
  /// Pushes and lists the parts of a quantised matrix of so many values. The op lacks only its output.
  op::Decode add_codes(Site site, const op::Quantization& format, int64_t values) const;
};

/// What images change in a batch. Unless they say otherwise, the tensors are int32 vectors.
struct ImageRows {
  /// A row for each token of each distinct image: its embedding, and beside that what each of the tower's taps adds.
  Tensor vectors;
  bool wants_gradient = false;  ///< Backward then overwrites the vectors with their gradient.
  Tensor vector_of_row;         ///< For each of the batch's rows; -1 for text.
  Tensor text_rows;             ///< Likewise: its own number, or -1 for a placeholder.
  Tensor takers;                ///< The rows that take each vector, vector by vector.
  Tensor taker_starts;          ///< [vectors + 1]: of each vector's part of those.
  Tensor ahead;                 ///< As in op::Attention, if any layer looks both ways.
  Tensor rotations;             ///< fp32: op::Rope's table, if positions have axes. They then count its rows.

  explicit operator bool() const { return static_cast<bool>(vectors); }
};

/// Samples laid end to end, with no padding. All are int32 vectors on the device.
struct Batch {
  Tensor tokens;
  Tensor positions;   ///< Within each token's sample; see Decoder::longest_short_sample.
  Tensor offsets;     ///< [samples + 1]
  Tensor token_keys;  ///< Random bits for each token's dropout; absent in evaluation.
  int64_t longest_sample = 0;
  /// Optional. `tokens` and their keys then have only the shared rows, and the others describe the whole sequences.
  SharedRows shared;
  ImageRows images;  ///< Optional. Among the `tokens`, each placeholder is the tower's stand-in.

  // Only in generation:
  Tensor slots;  ///< These two are as in op::Carry.
  Tensor earlier;
  Tensor cache_places;  ///< As in op::AppendToCache.
  Tensor page_starts;   ///< These three are as in op::PagedAttention.
  Tensor pages;
  int64_t mean_length = 0;
};

/// A [tokens, width] matrix whose rows may end in spare columns. A Linear keeps its low-rank term there, so that one
/// product covers the frozen weight and the adapters.
struct Activations {
  Tensor values;
  Tensor spare;
  op::ByteRows encoded;  ///< `values` in bytes, if the op that wrote them also gave that.

  Activations slice_rows(int64_t first, int64_t count) const {
    return {values.slice_rows(first, count), spare.slice_rows(first, count)};
  }
};

/// What passes over some samples leave for the next. Each branch declares and reads its own tensors.
struct GenerationState {
  std::map<Site, Tensor> caches;     ///< A row for each page.
  std::map<Site, Tensor> recurrent;  ///< A row for each slot. It sums up all of a sample, so it cannot be rewound.
};

/// What a branch needs to declare its part of that.
struct StateContext {
  Arena& arena;
  DType dtype;
  int64_t slots;
  int64_t pages;
  GenerationState& state;

  /// Declares the `states` of an op::Carry, with so many values for each sample.
  void add_recurrent(Site site, int64_t values) const;
};

/// A matrix with a row for each token, which some blocks write and later ones read. It lasts for the whole pass, even
/// if those blocks are recomputed.
struct SideTensor {
  Tensor values;
  Tensor gradient;  ///< If its readers add theirs up.
};

using SideTensors = std::map<Site, SideTensor>;

/// One forward and backward over one batch. What it pushes on the arena lasts until the caller's scope ends.
struct Pass {
  Device& device;
  Batch batch;
  DType dtype;
  op::Dropout dropout;
  bool adapters_off = false;  ///< Forward gives what the base model would. No backward may follow.
  /// If set, the batch goes on from what this holds, and adds to it. No backward may follow.
  const GenerationState* state = nullptr;
  int64_t kept_scores = 0;  ///< See op::AttentionBackward.
  const SideTensors* sides = nullptr;
  int64_t first_token = 0;  ///< Among the rows of those.

  Tensor push(int64_t columns) const { return device.arena().push(dtype, batch.tokens.columns, columns); }
  Activations push(int64_t columns, int64_t spare_columns) const;
  Tensor push_contiguous(DType type, int64_t rows, int64_t columns) const;

  /// The rows of this pass's tokens.
  SideTensor side(Site site) const;
  /// For the op that declared this state. It is empty outside generation.
  op::Carry carry(Site site) const;

  /// False, and nothing has run, unless this is generation in bf16 with few enough tokens, and the device takes the op.
  bool run_if_supported(const op::FusedLinear& fused) const;

  /// Some of the tokens, for ops that treat each token alone.
  Pass slice(int64_t first, int64_t count) const;
  /// For a mixer: with a row for each token of each sequence, even if the batch shares some.
  Pass with_whole_sequences() const;
};

/// Pushes uninitialised codes and scales.
op::ByteRows push_bytes(Arena& arena, ProductFormat format, int64_t rows, int64_t columns);

/// The row length that holds `columns` and `spare_columns`, and starts every row on a cache line.
int64_t widened_columns(int64_t columns, int64_t spare_columns);

}  // namespace burnish
