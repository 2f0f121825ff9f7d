#pragma once

#include <span>
#include <vector>

#include "nn/spec.h"
#include "ops/arena.h"

namespace burnish {

/// One tensor as a checkpoint stores it: a matrix is [outputs, inputs], a gain or bias is one row, and experts lie one
/// below another. `value` may be a strided part of a fused matrix, and has its own type; Backend::upload and download
/// take it as it is.
struct Parameter {
  Site site;
  Role role = Role::Weight;
  Tensor value;
  Tensor gradient;  ///< Present exactly if the parameter is trainable.
  Tensor working;   ///< For one of the model's own that is trained: what forward reads. `value` is its fp32 master, or
                    ///< else the same tensor.
};

enum class GradientLayout : uint8_t {
  Whole,
  /// The layers take turns in two windows, the even ones in the first, so a layer's gradients last only until backward
  /// reaches the next but one. Those outside the layers have room of their own.
  Windows,
};

/// The one table that loading, training and saving go by.
class Parameters {
 public:
  /// Takes room from the arena for the model's fp32 gradients, and if it has masters for as many values.
  Parameters(Arena& arena, const ModelSpec& model, GradientLayout layout);

  void add_frozen(Site site, Role role, const Tensor& value);
  Parameter add_trainable(Site site, Role role, int64_t rows, int64_t columns, const Tensor& working = {});

  std::span<const Parameter> all() const { return parameters_; }

  /// The same table with only one layer's entries, or those outside the layers.
  Parameters of_layer(int layer) const;

  bool has_masters() const { return values_.columns == count_; }
  bool has_windows() const { return window_ > 0; }
  int64_t trainable_count() const { return count_; }

  /// Every trainable value as one vector, which is empty without masters, and the room for the gradients. Without
  /// windows they are in the same order.
  const Tensor& values() const { return values_; }
  const Tensor& gradients() const { return gradients_; }

 private:
  int64_t place_gradient(int layer, int64_t count);

  std::vector<Parameter> parameters_;
  int64_t count_;
  Tensor values_;
  Tensor gradients_;
  int64_t taken_ = 0;
  int64_t window_ = 0;
  int layer_ = kNoLayer;     ///< Of the last trainable parameter.
  int64_t next_ = 0;         ///< Where its gradient ends.
  int64_t outside_end_ = 0;  ///< Where those outside the layers end so far.
};

int64_t trainable_count(const ModelSpec& model);

}  // namespace burnish
