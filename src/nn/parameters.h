#pragma once

#include <span>
#include <vector>

#include "nn/spec.h"
#include "ops/arena.h"

namespace burnish {

/// One tensor as a checkpoint stores it: a matrix is [outputs, inputs], and a gain or bias is one row. `value` may be a
/// strided part of a fused matrix, and has its own type; Backend::upload and download take it as it is.
struct Parameter {
  Site site;
  Role role = Role::Weight;
  Tensor value;
  Tensor gradient;  ///< Present exactly if the parameter is trainable.
  Tensor working;   ///< For one of the model's own that is trained: the copy of its fp32 `value` that forward reads.
};

/// The one table that loading, training and saving go by.
class Parameters {
 public:
  /// Takes room for that many trainable fp32 values, and their gradients, from the arena.
  Parameters(Arena& arena, int64_t trainable_count);

  void add_frozen(Site site, Role role, const Tensor& value);
  Parameter add_trainable(Site site, Role role, int64_t rows, int64_t columns, const Tensor& working = {});

  std::span<const Parameter> all() const { return parameters_; }

  /// Every trainable value as one vector, and the gradients in the same order.
  const Tensor& values() const { return values_; }
  const Tensor& gradients() const { return gradients_; }

 private:
  std::vector<Parameter> parameters_;
  Tensor values_;
  Tensor gradients_;
  int64_t taken_ = 0;
};

struct ProjectionShape {
  int64_t outputs = 0;
  int64_t inputs = 0;
};

/// `site` is one of kProjections.
ProjectionShape projection_shape(const DecoderSpec& decoder, Site site);

int64_t trainable_count(const ModelSpec& model);

}  // namespace burnish
