// Shows the Python tests what Burnish makes of a model's files.
//
//   model_probe MODEL               prints each layer's attention settings as JSON
//   model_probe TENSORS PARTS       quantises each tensor of a file to NF4, and saves its parts and decoded values
//   model_probe MODEL ADAPTER COPY  loads the model and the adapter, and saves the adapter again
#include <cstdio>

#include "backends/dry/dry_backend.h"
#include "backends/reference/reference_backend.h"
#include "core/error.h"
#include "nn/decoder.h"
#include "weights/base_weights.h"
#include "weights/peft_adapter.h"

namespace burnish {
namespace {

void print_attention(const DecoderSpec& decoder) {
  Json::Array layers;
  for (const AttentionSpec& attention : decoder.all<AttentionSpec>()) {
    const RopeSpec& rope = decoder.ropes[attention.rope];
    layers.emplace_back(
        Json::Object{{"window", attention.window == op::kNoWindow ? Json() : Json(attention.window)},
                     {"scale", attention.scale},
                     {"rope_scale", rope.scale},
                     {"frequencies", Json::Array(rope.inverse_frequencies.begin(), rope.inverse_frequencies.end())}});
  }
  std::puts(Json(layers).dump().c_str());
}

void save_quantized(const char* from, const char* to) {
  constexpr std::pair<const char*, Role> kParts[] = {{"codes", Role::Codes},
                                                     {"quant_map", Role::CodeValues},
                                                     {"absmax", Role::Scales},
                                                     {"nested_quant_map", Role::ScaleValues},
                                                     {"nested_absmax", Role::ScaleScales},
                                                     {"offset", Role::ScaleOffset}};
  std::vector<TensorToWrite> tensors;
  const auto add = [&](const std::string& name, std::span<const std::byte> bytes) {
    const std::string copy(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    tensors.push_back({name, DType::U8, {std::ssize(copy)}, [copy](OutputFile& file) { file.write(copy); }});
  };
  const Safetensors file = Safetensors::open_file(from);
  for (const auto& [name, tensor] : file.tensors()) {
    const QuantizedMatrix matrix = quantize(tensor, quantization_in(4), 3);
    for (const auto& [part, role] : kParts) add(name + "." + part, matrix.bytes_of(role));
    std::vector<float> decoded(tensor.shape.at(0) * tensor.shape.at(1));
    matrix.decode(0, decoded);
    add(name + ".decoded", std::as_bytes(std::span(decoded)));
  }
  write_safetensors(*real_file_system().create(to), tensors);
}

int64_t bytes_needed(const ModelSpec& model) {
  DryBackend backend;
  Device device(backend, kUnlimitedBytes);
  const Decoder decoder(device, model, 1);
  return device.arena().peak();
}

void copy_adapter(const char* folder, const char* from, const char* to) {
  const ModelConfig config = read_model_config(folder);
  const BaseWeights weights(folder, config);
  const PeftAdapter adapter(from, config, [](const std::string& line) { std::fprintf(stderr, "%s\n", line.c_str()); });
  const ModelSpec model{.decoder = config.decoder, .adapters = adapter.lora().specs()};
  ReferenceBackend backend;
  Device device(backend, bytes_needed(model));
  const Decoder decoder(device, model, 1);
  weights.load(decoder.parameters(), backend);
  adapter.load(decoder.parameters(), backend);
  FileSet files(to);
  add_peft_adapter(files, config, {.name = folder}, adapter.lora(), decoder.parameters(), backend);
  files.commit();
}

}  // namespace
}  // namespace burnish

int main(int count, char** arguments) try {
  if (count < 2 || count > 4) burnish::fail("usage: model_probe MODEL [ADAPTER COPY], or model_probe TENSORS PARTS");
  if (count == 2) burnish::print_attention(burnish::read_model_config(arguments[1]).decoder);
  if (count == 3) burnish::save_quantized(arguments[1], arguments[2]);
  if (count == 4) burnish::copy_adapter(arguments[1], arguments[2], arguments[3]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
