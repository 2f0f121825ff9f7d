#include "weights/gguf/experts.h"

#include <string>
#include <utility>
#include <vector>

#include "core/error.h"

namespace burnish::gguf {
namespace {

/// One projection, and where it lies in the checkpoint's tensor that holds it for all experts.
struct Slice {
  int64_t experts = 0;
  int64_t outputs = 0;
  int64_t inputs = 0;
  int64_t sharers = 1;      ///< The projections in that tensor: gate and up share one.
  int64_t index = 0;        ///< Among those.
  bool alternates = false;  ///< The sharers' outputs take turns, as in gpt-oss.
};

/// [experts, inputs, outputs]
Rows rows_when_inputs_are_first(const StoredTensor& stored, const Slice& p) {
  const auto start = [p](int64_t row) {
    const int64_t output = row % p.outputs;
    const int64_t column = p.alternates ? output * p.sharers + p.index : p.index * p.outputs + output;
    return row / p.outputs * p.inputs * p.outputs * p.sharers + column;
  };
  return {.stored = &stored,
          .count = p.experts * p.outputs,
          .columns = p.inputs,
          .start = start,
          .stride = p.sharers * p.outputs};
}

/// [experts, outputs, inputs], with one sharer's outputs after the other's.
Rows rows_when_outputs_are_first(const StoredTensor& stored, const Slice& p) {
  const auto start = [p](int64_t row) {
    return ((row / p.outputs * p.sharers + p.index) * p.outputs + row % p.outputs) * p.inputs;
  };
  return {.stored = &stored, .count = p.experts * p.outputs, .columns = p.inputs, .start = start};
}

/// `stored` is one tensor for all, or one for each projection of each expert.
std::vector<Rows> rows_of_slice(const std::vector<const StoredTensor*>& stored, bool inputs_first, const Slice& p) {
  if (stored.front()->shape.size() == 3)
    return {(inputs_first ? rows_when_inputs_are_first : rows_when_outputs_are_first)(*stored.front(), p)};
  std::vector<Rows> parts;
  parts.reserve(p.experts);
  for (int64_t expert = 0; expert < p.experts; ++expert)
    parts.push_back(rows_of(*stored[expert * p.sharers + p.index]));
  return parts;
}

Rows rows_of_biases(const StoredTensor& stored, const Slice& p) {
  const auto start = [p](int64_t expert) { return expert * p.outputs * p.sharers + p.index; };
  return {.stored = &stored, .count = p.experts, .columns = p.outputs, .start = start, .stride = p.sharers};
}

/// A checkpoint's byte i holds codes 2 i and 2 i + 1. GGUF's holds codes i and i + 16, and follows the exponent.
void append_block(const std::byte* codes, std::byte exponent, std::string& bytes) {
  constexpr int kHalf = kBlockValues / 2;
  const auto code = [codes](int i) { return std::to_integer<int>(codes[i / 2]) >> (i % 2 * 4) & 15; };
  bytes += static_cast<char>(exponent);
  for (int i = 0; i < kHalf; ++i) bytes += static_cast<char>(code(i) | code(i + kHalf) << 4);
}

/// The codes are [experts, outputs, blocks, 16] and the exponents [experts, outputs, blocks], with outputs alternating.
void write_mxfp4(OutputFile& file, const StoredTensor& codes, const StoredTensor& exponents, const Slice& p) {
  const int64_t blocks = p.inputs / kBlockValues;
  for (int64_t expert = 0; expert < p.experts; ++expert) {
    std::string bytes;
    for (int64_t row = expert * p.outputs; row < (expert + 1) * p.outputs; ++row) {
      const int64_t first = (row * p.sharers + p.index) * blocks;
      for (int64_t block = first; block < first + blocks; ++block)
        append_block(&codes.bytes[block * (kBlockValues / 2)], exponents.bytes[block], bytes);
    }
    file.write(bytes);
    drop_mapped_pages(codes.bytes);
    drop_mapped_pages(exponents.bytes);
  }
}

}  // namespace

void add_experts(const DecoderSpec& decoder, const Parameter& parameter, const BaseWeights& weights, int threads,
                 File& file) {
  const Site site = parameter.site;
  const Projection matrix = decoder.projection_at(site);
  const ExpertsSpec& spec = *decoder.layers[site.layer].find<ExpertsSpec>();
  const bool is_down = site.path == spec.down;
  const auto names = is_down ? std::vector{"down"} : std::vector{"gate", "up"};
  for (int64_t index = 0, sharers = std::ssize(names); index < sharers; ++index) {
    const Slice p{matrix.experts, matrix.outputs / sharers, matrix.inputs, sharers, index, spec.is_clamped};
    const std::string name = fmt::format("blk.{}.ffn_{}_exps", site.layer, names[index]);
    const Shape shape = {p.experts, p.outputs, p.inputs};
    if (parameter.role == Role::Bias) {
      const Rows biases = rows_of_biases(*weights.tensors_of(parameter).front(), p);
      file.add(make_entry(name + ".bias", {p.experts, p.outputs}, {biases}, 1, Type::F32));
    } else if (const auto coded = weights.mxfp4().find(site); coded != weights.mxfp4().end()) {
      const auto write = [&experts = coded->second, p](OutputFile& output, Type /*mxfp4*/) {
        write_mxfp4(output, experts.codes(), experts.exponents(), p);
      };
      file.add({.name = name + ".weight", .type = Type::Mxfp4, .shape = shape, .write_values = write});
    } else {
      file.add(make_entry(name + ".weight", shape, rows_of_slice(weights.tensors_of(parameter), matrix.inputs_first, p),
                          threads));
    }
  }
}

}  // namespace burnish::gguf
