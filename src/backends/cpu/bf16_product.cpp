#include "backends/cpu/bf16_product.h"

#include <oneapi/dnnl/dnnl.hpp>

namespace burnish::cpu {
namespace {

using Type = dnnl::memory::data_type;

const dnnl::engine& engine() {
  static const dnnl::engine host(dnnl::engine::kind::cpu, 0);
  return host;
}

dnnl::memory memory_of(const Factor& factor) {
  const Type type = factor.matrix.dtype == DType::BF16 ? Type::bf16 : Type::f32;
  const dnnl::memory::dims steps = {factor.row_step(), factor.column_step()};
  return {{{factor.rows(), factor.columns()}, type, steps}, engine(), factor.matrix.data};
}

Factor rounded(const Team& team, Scratch& scratch, const Factor& factor) {
  const Tensor& from = factor.matrix;
  const Tensor to{scratch.take(1, (from.size() + 1) / 2).data, DType::BF16, from.rows, from.columns, from.columns};
  team.for_rows(from, [&](int64_t row) {
    const float* values = from.row<float>(row);
    auto* halves = to.row<BFloat16>(row);
    const int64_t columns = from.columns;
#pragma omp simd
    for (int64_t i = 0; i < columns; ++i) halves[i].bits = to_bfloat16(values[i]).bits;
  });
  return {to, factor.transposed};
}

}  // namespace

// On x86, each instruction set's number holds the bits of those that it includes. Arm's have other numbers.
bool has_bf16_products() {
#ifdef __x86_64__
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
#else
  return false;
#endif
}

int64_t bf16_product_floats(const op::Linear& op) {
  const int64_t inputs = op.weight.columns + op.hidden.columns;
  const int64_t outputs = op.weight.rows + op.hidden.columns;
  return (op.input.rows * std::max(inputs, outputs) + inputs * outputs) / 2 + 2;
}

void multiply_in_bf16(const Team& team, Scratch scratch, const Product& product) try {
  const dnnl::memory left = memory_of(rounded(team, scratch, product.left));
  const dnnl::memory right = memory_of(rounded(team, scratch, product.right));
  const dnnl::memory result = memory_of({product.result});
  dnnl::post_ops after;
  if (product.adds) after.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(after);

  team.lend();  // oneDNN cuts this product itself, and keeps its code for each shape.
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul matmul({engine(), left.get_desc(), right.get_desc(), result.get_desc(), attributes});
#else
  const dnnl::matmul matmul({{left.get_desc(), right.get_desc(), result.get_desc()}, attributes, engine()});
#endif
  dnnl::stream stream(engine());
  matmul.execute(stream, {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, result}});
  stream.wait();
} catch (const dnnl::error& error) {
  fail("oneDNN could not multiply in bf16 ({}); set `bf16: false`", error.what());
}

}  // namespace burnish::cpu
