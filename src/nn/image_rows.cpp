#include "nn/image_rows.h"

namespace burnish {
namespace {

Tensor image_part(const Pass& pass, int64_t part, int64_t width) {
  const Tensor& vectors = pass.batch.images.vectors;
  return (part + 1) * width <= vectors.columns ? vectors.slice_columns(part * width, width) : Tensor{};
}

}  // namespace

void clear_placeholders(const Pass& pass, const Tensor& stream) {
  if (!pass.batch.images) return;
  const Arena::Scope scope(pass.device.arena());
  const Tensor text = pass.push(stream.columns);
  pass.device.run(op::GatherRows{.source = stream, .indices = pass.batch.images.text_rows, .output = text});
  pass.device.run(op::Copy{text, stream});
}

void add_image_part(const Pass& pass, int64_t part, const Tensor& stream) {
  const Tensor vectors = image_part(pass, part, stream.columns);
  if (!vectors) return;
  const Arena::Scope scope(pass.device.arena());
  const Tensor spread = pass.push(stream.columns);
  pass.device.run(op::GatherRows{.source = vectors, .indices = pass.batch.images.vector_of_row, .output = spread});
  pass.device.run(op::Add{spread, stream});
}

void take_image_gradient(const Pass& pass, int64_t part, const Tensor& d_stream) {
  const ImageRows& images = pass.batch.images;
  const Tensor gradient = image_part(pass, part, d_stream.columns);
  if (!gradient || !images.wants_gradient) return;
  pass.device.run(
      op::GatherRows{.source = d_stream, .indices = images.takers, .output = gradient, .starts = images.taker_starts});
}

}  // namespace burnish
