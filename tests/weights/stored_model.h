#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/reference/reference_backend.h"
#include "families/tensor_names.h"
#include "nn/decoder.h"
#include "platform/saving.h"

namespace burnish {

inline std::string name_in_file(const ModelSpec& model, const Parameter& parameter, const NameLayout& layout) {
  return parameter.gradient ? adapter_tensor_name(model, parameter, layout) : tensor_name(parameter, layout);
}

struct TestTensor {
  Shape shape;
  std::vector<float> values;
};

using TestTensors = std::map<std::string, TestTensor>;

/// The model's frozen tensors or its adapters. Each has values of its own, which bf16 holds exactly.
inline TestTensors tensors_of(const ModelSpec& model, const NameLayout& layout, bool adapters) {
  TestTensors tensors;
  for (const Parameter& parameter : list_parameters(model)) {
    if (static_cast<bool>(parameter.gradient) != adapters) continue;
    std::vector<float> values(parameter.value.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>((i + 7 * tensors.size()) % 251 + 1);
    tensors[name_in_file(model, parameter, layout)] = {stored_shape(model.decoder, parameter), values};
  }
  return tensors;
}

inline void save_tensors(const std::filesystem::path& path, const TestTensors& tensors, DType dtype = DType::F32) {
  std::vector<TensorToWrite> list;
  for (const auto& [name, tensor] : tensors) {
    list.push_back({name, dtype, tensor.shape, [dtype, &values = tensor.values](OutputFile& file) {
                      std::string bytes(values.size() * size_of(dtype), '\0');
                      convert_values(values.data(), DType::F32, bytes.data(), dtype, std::ssize(values));
                      file.write(bytes);
                    }});
  }
  write_safetensors(*real_file_system().create(path), list);
}

struct ModelOnHost {
  explicit ModelOnHost(const ModelSpec& spec) : model(spec), device(backend, 64 << 20), decoder(device, spec, 4) {}

  /// Whether each of `tensors` is the value of the parameter of that name.
  bool holds(const TestTensors& tensors, const NameLayout& layout) {
    size_t equal = 0;
    for (const Parameter& parameter : decoder.parameters().all()) {
      const auto found = tensors.find(name_in_file(model, parameter, layout));
      if (found != tensors.end() && found->second.values == device.read(parameter.value)) ++equal;
    }
    return equal > 0 && equal == tensors.size();
  }

  ModelSpec model;
  ReferenceBackend backend;
  Device device;
  Decoder decoder;
};

}  // namespace burnish
