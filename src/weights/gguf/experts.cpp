#include "weights/gguf/experts.h"

#include <string>
#include <utility>
#include <vector>

#include "core/error.h"

namespace burnish::gguf {
namespace {

/// One projection, and where it lies in the checkpoint's tensor that holds it for all experts.
struct Projection {
  std::string_view name;
  std::string_view stored_name;
  int64_t experts = 0;
  int64_t outputs = 0;
  int64_t inputs = 0;
  int64_t sharers = 1;  ///< The projections in that tensor: gate and up share one.
  int64_t index = 0;    ///< Among those.
};

/// gpt-oss: [experts, inputs, outputs], with the sharers' outputs alternating.
Rows rows_when_inputs_are_first(const StoredTensor& stored, const Projection& p) {
  const auto start = [p](int64_t row) {
    return (row / p.outputs * p.inputs * p.outputs + row % p.outputs) * p.sharers + p.index;
  };
  return {.stored = &stored,
          .count = p.experts * p.outputs,
          .columns = p.inputs,
          .start = start,
          .stride = p.sharers * p.outputs};
}

/// [experts, outputs, inputs], with one sharer's outputs after the other's.
Rows rows_when_outputs_are_first(const StoredTensor& stored, const Projection& p) {
  const auto start = [p](int64_t row) {
    return ((row / p.outputs * p.sharers + p.index) * p.outputs + row % p.outputs) * p.inputs;
  };
  return {.stored = &stored, .count = p.experts * p.outputs, .columns = p.inputs, .start = start};
}

Rows rows_of_biases(const StoredTensor& stored, const Projection& p) {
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
void write_mxfp4(OutputFile& file, const StoredTensor& codes, const StoredTensor& exponents, const Projection& p) {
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

void add_experts(const DecoderSpec& decoder, int64_t layer, const Safetensors& weights, const Encoder& encoder,
                 File& file) {
  const MlpSpec& mlp = decoder.layers[layer].mlp;
  const int64_t count = mlp.experts.count;
  const std::string parent = fmt::format("model.layers.{}.mlp.experts", layer);
  for (const Projection& p : {Projection{"gate", "gate_up_proj", count, mlp.width, decoder.width, 2, 0},
                              Projection{"up", "gate_up_proj", count, mlp.width, decoder.width, 2, 1},
                              Projection{"down", "down_proj", count, decoder.width, mlp.width}}) {
    const auto find = [&](std::string_view end) {
      return weights.find(fmt::format("{}.{}{}", parent, p.stored_name, end));
    };
    const std::string name = fmt::format("blk.{}.ffn_{}_exps", layer, p.name);
    const Shape shape = {count, p.outputs, p.inputs};
    if (const StoredTensor* biases = find("_bias"))
      file.add(make_entry(name + ".bias", {count, p.outputs}, Type::F32, {rows_of_biases(*biases, p)}, 1));
    if (const StoredTensor* codes = find("_blocks")) {
      const auto write = [codes, exponents = find("_scales"), p](OutputFile& output) {
        write_mxfp4(output, *codes, *exponents, p);
      };
      file.add({.name = name + ".weight", .type = Type::Mxfp4, .shape = shape, .write_values = write});
      continue;
    }
    std::vector<Rows> parts;
    if (const StoredTensor* all = find("")) {
      parts.push_back((mlp.experts.inputs_first ? rows_when_inputs_are_first : rows_when_outputs_are_first)(*all, p));
    } else {
      for (int64_t expert = 0; expert < count; ++expert)
        parts.push_back(rows_of(weights.tensors().at(fmt::format("{}.{}.{}_proj.weight", parent, expert, p.name))));
    }
    file.add(make_entry(name + ".weight", shape, encoder.type, std::move(parts), encoder.threads));
  }
}

}  // namespace burnish::gguf
