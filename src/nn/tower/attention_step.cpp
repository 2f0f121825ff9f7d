// Heads that op::Rope cannot turn as they lie are rearranged and padded with zeros, which changes no score.
#include <array>
#include <optional>

#include "nn/norm.h"
#include "nn/rearrangement.h"
#include "nn/tower/step.h"

namespace burnish {
namespace {

using Rope = tower::Attention::Rope;

/// Gives each head the first members of its pairs, zeros, the second members, and zeros again.
Rearrangement pair_halves(const StepContext& context, const tower::Attention& spec, int64_t heads) {
  const int64_t each = spec.head_size / 4;
  const bool has_halves = spec.rope == Rope::HalfForEachAxis;
  Rearrangement::Sources sources;
  for (int64_t head = 0; head < heads; ++head) {
    for (const int64_t member : {0, 1}) {
      for (const int64_t axis : {0, 1})
        sources.append(head * spec.head_size + (has_halves ? 2 * axis + member : 2 * member + axis) * each, each);
      sources.append_zeros(rotated_size(spec) / 2 - 2 * each);
    }
  }
  Rearrangement rearrangement(context.arena, heads * spec.head_size, sources);
  rearrangement.upload(context.device);
  return rearrangement;
}

class AttentionStep final : public TowerStep {
 public:
  AttentionStep(const StepContext& context, const tower::Attention& spec)
      : spec_(spec),
        norms_{Norm(context, {.path = spec.query_norm}, spec.head_size),
               Norm(context, {.path = spec.key_norm}, spec.head_size), Norm()} {
    for (Norm& norm : norms_) norm.norm.epsilon = spec.norm_epsilon;
    if (spec.rope == Rope::None || (spec.rope == Rope::RowsThenColumns && rotated_size(spec) == spec.head_size)) return;
    order_.emplace(Order{pair_halves(context, spec, all_heads()), pair_halves(context, spec, spec.heads)});
  }

  Result forward(const ImagePass& image, const Tensor& input) const override {
    Device& device = image.device;
    Tensor qkv = input;
    if (has_norms()) {
      qkv = image.push(input, input.columns);
      for (const Part part : kParts) device.run(norm_of(part, input, qkv));
    }
    if (order_) qkv = order_->qkv.forward(device, qkv);
    if (spec_.rope != Rope::None) device.run(rope_of(image, qkv));
    const op::Attention attention{.query = part_of(qkv, Queries),
                                  .key = part_of(qkv, Keys),
                                  .value = part_of(qkv, Values),
                                  .offsets = image.offsets,
                                  .head_size = qkv.columns / all_heads(),
                                  .window = op::kNoWindow,
                                  .scale = spec_.scale,
                                  .output = image.push(input, part_of(qkv, Queries).columns),
                                  .log_sum_exp = device.arena().push(DType::F32, spec_.heads, input.rows),
                                  .ahead = image.ahead,
                                  .total_ahead = input.rows * (input.rows - 1) / 2};
    device.run(attention);
    Tensor output = attention.output;
    if (order_) {
      output = image.push(input, spec_.heads * spec_.head_size);
      order_->output.backward(device, attention.output, output);  // A reordering's backward undoes it.
    }
    return {output, [=, this, &image](const Tensor& d_output) { return backward(image, input, attention, d_output); }};
  }

 private:
  enum Part : uint8_t { Queries, Keys, Values };
  static constexpr Part kParts[] = {Queries, Keys, Values};

  struct Order {
    Rearrangement qkv;
    Rearrangement output;
  };

  int64_t all_heads() const { return spec_.heads + 2 * spec_.key_heads; }
  bool has_norms() const { return static_cast<bool>(spec_.query_norm); }

  Tensor part_of(const Tensor& qkv, Part part) const {
    const int64_t size = qkv.columns / all_heads();
    if (part == Queries) return qkv.slice_columns(0, spec_.heads * size);
    return qkv.slice_columns((spec_.heads + (part == Values ? spec_.key_heads : 0)) * size, spec_.key_heads * size);
  }

  op::HeadNorm norm_of(Part part, const Tensor& input, const Tensor& output) const {
    return {.input = part_of(input, part),
            .head_size = spec_.head_size,
            .epsilon = spec_.norm_epsilon,
            .gain = norms_[part].norm.gain,
            .output = part_of(output, part)};
  }

  op::Rope rope_of(const ImagePass& image, const Tensor& qkv) const {
    const Tensor query_key = qkv.slice_columns(0, qkv.columns - part_of(qkv, Values).columns);
    return {.input = query_key,
            .positions = image.counting,
            .rotations = image.rotations,
            .query_heads = spec_.heads,
            .output = query_key};
  }

  Tensor backward(const ImagePass& image, const Tensor& input, const op::Attention& attention,
                  const Tensor& d_output) const {
    Device& device = image.device;
    const Tensor d_input = image.push(input, input.columns);
    const Arena::Scope scope(device.arena());
    const Tensor d_qkv = order_ ? image.push(input, all_heads() * attention.head_size) : d_input;
    device.run(op::AttentionBackward{.forward = attention,
                                     .d_output = order_ ? order_->output.forward(device, d_output) : d_output,
                                     .d_query = part_of(d_qkv, Queries),
                                     .d_key = part_of(d_qkv, Keys),
                                     .d_value = part_of(d_qkv, Values)});
    if (spec_.rope != Rope::None) {
      const op::Rope rope = rope_of(image, d_qkv);
      device.run(op::RopeBackward{rope, rope.input});
    }
    if (order_) order_->qkv.backward(device, d_qkv, d_input);
    if (!has_norms()) return d_input;
    for (const Part part : kParts) {
      const op::HeadNorm norm = norm_of(part, input, d_input);
      norms_[part].add_gradient(device, norm.input, norm.output);
      device.run(op::HeadNormBackward{norm, norm.output, norm.output});
    }
    return d_input;
  }

  tower::Attention spec_;
  std::array<Norm, 3> norms_;
  std::optional<Order> order_;
};

}  // namespace

std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Attention& spec) {
  return std::make_unique<AttentionStep>(context, spec);
}

}  // namespace burnish
