#include "commands/bench_model.h"

#include <algorithm>

#include "core/error.h"
#include "images/processor.h"
#include "weights/quantizer.h"
#include "weights/trained_model.h"

namespace burnish {
namespace {

constexpr std::string_view kShapes =
#include "bench_shapes.inc"
    ;
constexpr std::string_view kTowers =
#include "bench_towers.inc"
    ;

std::string names_in(const Json& table) {
  std::string names;
  for (const auto& [name, entry] : *table.get_if<Json::Object>()) names += (names.empty() ? "" : ", ") + name;
  return names;
}

ModelConfig model_of_shape(const std::string& name) {
  const Json shapes = parse_json(kShapes, "shapes.json");
  if (const Json* shape = shapes.find(name)) return parse_model_config(JsonField(*shape, "the shape " + name));
  if (!name.ends_with(".json"))
    refuse("there is no shape `{}`; give the path of a config.json, or one of {}", name, names_in(shapes));
  const Json config = read_json(name);
  return parse_model_config(JsonField(config, name));
}

/// Returns a picture's grid.
ImageGrid add_tower_of_shape(const std::string& name, ModelConfig& model) {
  if (name.ends_with(".json")) {
    const std::filesystem::path folder = std::filesystem::absolute(name).parent_path();
    model.add_tower(folder);
    return ImageProcessor::read(folder).grid({.height = 480, .width = 640}, "a picture");
  }
  const Json towers = parse_json(kTowers, "towers.json");
  const Json* entry = towers.find(name);
  if (entry == nullptr)
    refuse("the shape `{}` has no vision tower; give the path of a config.json, or one of {}", name, names_in(towers));
  Json with_text = *entry;
  with_text.set("text_config", *parse_json(kShapes, "shapes.json").find(name));
  const JsonField config(with_text, "the tower of " + name);
  const Family& whole = **std::ranges::find(families(), config["model_type"].string(), &Family::model_type);
  model.model_type = whole.model_type;
  model.multimodal = true;
  model.decoder.tower = whole.read_tower(config, model.decoder);
  const std::vector<JsonField> sides = config["grid"].items();
  return {static_cast<int32_t>(sides[0].integer()), static_cast<int32_t>(sides[1].integer())};
}

ModelSpec spec_of(const BenchOptions& options, const ModelConfig& model, DType dtype) {
  const TowerTraining tower = options.adapts_tower ? TowerTraining::Always : TowerTraining::Never;
  if (options.targets == "full")
    return {.decoder = model.decoder, .dtype = dtype, .trained = choose_trained(model, {}, {}, tower)};
  LoraSettings lora{.rank = options.rank,
                    .alpha = 2.0 * static_cast<double>(options.rank),
                    .target_linear = options.targets == "all",
                    .target_modules = R"(.*\.(self_attn|linear_attn|conv)\..*)",
                    .tower = tower};
  if (options.targets == "experts") lora.target_parameters = {"experts.gate_up_proj", "experts.down_proj"};
  ModelSpec spec{model.decoder, {}, static_cast<float>(options.dropout), dtype};
  if (options.rank > 0) spec.adapters = choose_lora(model, lora).specs();
  if (options.nf4) spec.quantized = all_projections_in(quantization_in(4), model.decoder, !options.mxfp4);
  spec.mxfp4 = options.mxfp4;
  return spec;
}

}  // namespace

RandomWeights::RandomWeights(const BenchOptions& options, DType dtype) {
  ModelConfig model = model_of_shape(options.shape);
  if (options.mxfp4 && (options.targets == "full" || !Mxfp4Experts::can_hold(model.decoder)))
    refuse("--mxfp4 is for the frozen experts of gpt-oss; remove it");
  if (options.images > 0) grid_ = add_tower_of_shape(options.shape, model);
  spec_ = spec_of(options, model, dtype);
}

void RandomWeights::load_into(Trainer& trainer, int /*threads*/) {
  fill_with_random_weights(trainer.device(), spec_, trainer.decoder().parameters(), kBenchSeed);
}

}  // namespace burnish
