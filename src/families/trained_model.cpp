#include "families/trained_model.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "nn/decoder.h"

namespace burnish {
namespace {

constexpr int64_t kPieceBytes = int64_t{8} << 20;

void write_stored(OutputFile& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto piece = bytes.first(std::min<size_t>(kPieceBytes, bytes.size()));
    file.write({reinterpret_cast<const char*>(piece.data()), piece.size()});
    drop_mapped_pages(piece);
    bytes = bytes.subspan(piece.size());
  }
}

bool are_equal_in_bf16(const StoredTensor& one, const StoredTensor& other) {
  const int64_t width = other.shape.back();
  const DType type = other.dtype.value();
  bool equal = true;
  read_rows(one, DType::BF16, [&](const void* values, int64_t first, int64_t count) {
    const auto bytes = other.bytes.subspan(first * width * size_of(type), count * width * size_of(type));
    std::vector<BFloat16> rounded(count * width);
    convert_values(bytes.data(), type, rounded.data(), DType::BF16, count * width);
    equal = equal && std::memcmp(values, rounded.data(), rounded.size() * sizeof(BFloat16)) == 0;
    drop_mapped_pages(bytes);
  });
  return equal;
}

}  // namespace

std::set<ParameterId> choose_trained(const ModelConfig& model, const std::vector<NamePattern>& patterns,
                                     const std::function<void(size_t)>& unmatched) {
  std::set<ParameterId> chosen;
  std::vector<bool> has_matched(patterns.size());
  for (const Parameter& parameter : list_parameters({.decoder = model.decoder})) {
    const std::string name = tensor_name(model.decoder, parameter, current_layout(model.multimodal));
    if (patterns.empty()) chosen.emplace(parameter.site, parameter.role);
    for (size_t i = 0; i < patterns.size(); ++i) {
      if (!patterns[i].matches(name)) continue;
      chosen.emplace(parameter.site, parameter.role);
      has_matched[i] = true;
    }
  }
  for (size_t i = 0; i < patterns.size(); ++i) {
    if (!has_matched[i]) unmatched(i);
  }
  return chosen;
}

TrainedModel::TrainedModel(const std::filesystem::path& base_folder, const ModelConfig& model, const BaseWeights& base,
                           const ModelSpec& spec)
    : base_folder_(base_folder), base_(base), spec_(spec), config_(read_changed_config(base_folder, model.changes)) {
  for (const auto& [name, stored] : base.file().tensors()) {
    if (!stored.dtype)
      refuse("{}: tensor `{}` has type {}, which Burnish cannot write; remove it", stored.file, name, stored.type_name);
  }
  // transformers loads a model in the type that this names, under either key.
  for (const std::string_view key : {"dtype", "torch_dtype"})
    set_in_config(config_, key, spec.dtype == DType::BF16 ? "bfloat16" : "float32");
}

Shards TrainedModel::shards(std::span<const Parameter> parameters, Backend* backend) const {
  std::map<std::string, Parameter> trained;
  for (Parameter parameter : parameters) {
    if (!parameter.working) continue;
    trained.emplace(tensor_name(spec_.decoder, parameter, kTextLayout), parameter);
    if (spec_.decoder.tied_head && std::exchange(parameter.site.part, Part::Head) == Part::Embedding)
      trained.emplace(tensor_name(spec_.decoder, parameter, kTextLayout), parameter);  // It may be stored as either.
  }
  Shards shards;
  for (const auto& [name, stored] : base_.file().tensors()) {
    TensorToWrite tensor{name, stored.dtype.value(), stored.shape,
                         [bytes = stored.bytes](OutputFile& file) { write_stored(file, bytes); }};
    if (const auto found = trained.find(plain_name(name)); found != trained.end()) {
      tensor.dtype = found->second.working.dtype;
      tensor.write_values = [parameter = found->second, backend](OutputFile& file) {
        write_rows(file, parameter.value, parameter.working.dtype, *backend);
      };
    }
    shards[stored.file].push_back(std::move(tensor));
  }
  return shards;
}

void TrainedModel::check_frozen(const BaseWeights& checkpoint) const {
  const std::string& source = checkpoint.file().source();
  if (!checkpoint.quantized().empty()) refuse("{}: is quantised; resume from another checkpoint", source);
  for (const Parameter& parameter : list_parameters(spec_)) {
    if (parameter.working || are_equal_in_bf16(checkpoint.tensor_of(parameter), base_.tensor_of(parameter))) continue;
    refuse(
        "{}: its `{}` differs from the base model's, but this run freezes it; unfreeze it, or start a new run with "
        "that folder as `base_model`",
        source, tensor_name(spec_.decoder, parameter, find_layout(checkpoint.file())));
  }
}

int64_t TrainedModel::bytes() const { return bytes_of(shards(list_parameters(spec_), nullptr)); }

void TrainedModel::add_to(FileSet& files, const Parameters& parameters, Backend& backend) const {
  add_model_files(files, shards(parameters.all(), &backend), config_);
  copy_files(kCompanionFiles, base_folder_, files);
}

}  // namespace burnish
