#include <algorithm>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "burnish/model.h"

namespace burnish::python {
namespace {

using Ids = std::vector<int32_t>;
using Prepared = std::vector<PreparedImage>;
using Samples = std::vector<std::tuple<Ids, Ids, Prepared>>;
using Range = std::pair<size_t, size_t>;
using Floats = nb::ndarray<nb::numpy, float>;
using Released = nb::call_guard<LongCall>;

/// A first base, so that it outlives the second. nanobind keeps the Python object alive.
struct HeldObserver {
  PythonObserver observer;
};

struct BoundModel : HeldObserver, Model {
  BoundModel(const ConfigSource& source, Use use, nb::handle target)
      : HeldObserver{PythonObserver(target)}, Model(source, use, observer) {
    refuse_cut_files();  // Here, so that the model is freed.
  }
};

struct BoundTokenizer : HeldObserver, ModelTokenizer {
  BoundTokenizer(const ConfigSource& source, bool takes_result, nb::handle target)
      : HeldObserver{PythonObserver(target)}, ModelTokenizer(source, observer, takes_result) {}
};

std::vector<LabelledTokens> labelled(const Samples& samples) {
  std::vector<LabelledTokens> result;
  result.reserve(samples.size());
  for (const auto& [ids, labels, images] : samples) result.push_back({ids, labels, images});
  return result;
}

Floats to_numpy(const std::function<Array()>& compute) {
  auto* array = new Array(without_gil(compute));
  const nb::capsule owner(array, [](void* held) noexcept { delete static_cast<Array*>(held); });
  const std::vector<size_t> shape(array->shape.begin(), array->shape.end());
  return {array->values.data(), shape.size(), shape.data(), owner};
}

TrainResult fit(BoundModel& model, const std::map<std::string, std::string>& settings, nb::handle target,
                const std::optional<std::string>& chat_template) {
  std::vector<Override> overrides;
  overrides.reserve(settings.size());
  for (const auto& [key, value] : settings) overrides.push_back({key, value});
  PythonObserver observer(target);
  return without_gil([&] { return model.fit(overrides, observer, chat_template); });
}

std::vector<Answer> generate(BoundModel& model, const std::vector<Ids>& prompts, const AnswerOptions& options,
                             const std::function<void(int32_t, std::string_view)>& listen, const Ids& stop_tokens,
                             std::optional<uint64_t> seed, bool adapter_off, const std::vector<Prepared>& images) {
  const auto hear = [&](size_t /*prompt*/, int32_t token, std::string_view text) {
    listen(token, text);
    return true;
  };
  return model.generate_all(prompts, options, {adapter_off, stop_tokens, seed, hear, images});
}

Range as_pair(TextRange range) { return {range.begin, range.end}; }

std::pair<Ids, Ids> label(const BoundTokenizer& tokenizer, std::string_view text, const std::vector<Range>& trained) {
  std::vector<TextRange> ranges;
  ranges.reserve(trained.size());
  for (const auto& [begin, end] : trained) ranges.push_back({begin, end});
  LabelledTokens sample = tokenizer.label(text, ranges);
  return {std::move(sample.input_ids), std::move(sample.labels)};
}

/// Each image is a file's content, or says where one is.
std::pair<Ids, Prepared> encode_with_images(BoundTokenizer& tokenizer, std::string_view text,
                                            const std::vector<std::pair<nb::bytes, bool>>& images) {
  std::vector<ImageInput> inputs;
  inputs.reserve(images.size());
  for (const auto& [bytes, is_content] : images) inputs.push_back({{bytes.c_str(), bytes.size()}, is_content});
  tokenizer.has_tower();  // What it reads once, it reads while no other thread can.
  LabelledTokens sample = without_gil([&] { return tokenizer.encode_with_images(text, inputs); });
  return {std::move(sample.input_ids), std::move(sample.images)};
}

void bind_marked_chat(nb::module_& module) {
  nb::class_<MarkedChat>(module, "MarkedChat")
      .def_ro("text", &MarkedChat::text)
      .def_prop_ro("answers",
                   [](const MarkedChat& chat) {
                     std::vector<std::pair<Range, Range>> answers;
                     answers.reserve(chat.answers.size());
                     for (const auto& [body, terminator] : chat.answers)
                       answers.emplace_back(as_pair(body), as_pair(terminator));
                     return answers;
                   })
      .def_prop_ro("values", [](const MarkedChat& chat) {
        std::vector<Range> values(chat.values.size());
        std::ranges::transform(chat.values, values.begin(), as_pair);
        return values;
      });
}

void bind_model(nb::module_& module) {
  nb::enum_<Model::Use>(module, "Use")
      .value("INFERENCE", Model::Use::Inference)
      .value("TRAINING", Model::Use::Training)
      .value("FROZEN", Model::Use::Frozen);
  nb::class_<AdapterOrigin>(module, "AdapterOrigin")
      .def_ro("base_model", &AdapterOrigin::base_model)
      .def_ro("revision", &AdapterOrigin::revision)
      .def_ro("bits", &AdapterOrigin::bits);
  module.def("origin_of_adapter", origin_of_adapter, nb::arg("folder"));
  nb::class_<BoundModel>(module, "Model")
      .def(nb::init<const ConfigSource&, Model::Use, nb::handle>(), nb::keep_alive<1, 4>(), Released())
      .def("has_adapter", &Model::has_adapter)
      .def("is_whole_result", &Model::is_whole_result)
      .def("trainable_parameters", &Model::trainable_parameters)
      .def("base_parameters", &Model::base_parameters)
      .def("sequence_len", &Model::sequence_len)
      .def("fit", fit, nb::arg("settings"), nb::arg("observer"), nb::arg("chat_template").none())
      .def(
          "loss", [](BoundModel& model, const Samples& samples) { return model.loss(labelled(samples)); }, Released())
      .def(
          "loss_and_backward",
          [](BoundModel& model, const Samples& samples, double scale) {
            return model.loss_and_backward(labelled(samples), scale);
          },
          Released())
      .def("adopt_prompts_of", [](BoundModel& model, BoundTokenizer& tokenizer) { model.adopt_prompts_of(tokenizer); })
      .def("share_prompts_with",
           [](BoundModel& model, BoundTokenizer& tokenizer) { model.share_prompts_with(tokenizer); })
      .def("step", &Model::step, Released())
      .def("zero_gradients", &Model::zero_gradients, Released())
      .def("parameter_names", &Model::parameter_names)
      .def("parameter",
           [](BoundModel& model, std::string_view name) { return to_numpy([&] { return model.parameter(name); }); })
      .def("gradient",
           [](BoundModel& model, std::string_view name) { return to_numpy([&] { return model.gradient(name); }); })
      .def("logits", [](BoundModel& model, const Ids& ids,
                        const Prepared& images) { return to_numpy([&] { return model.logits(ids, images); }); })
      .def("generate", generate, nb::arg("prompts"), nb::arg("options"), nb::arg("listen"), nb::arg("stop_tokens"),
           nb::arg("seed").none(), nb::arg("adapter_off"), nb::arg("images"), Released())
      .def("save", &Model::save, Released());
}

void bind_tokenizer(nb::module_& module) {
  nb::class_<PreparedImage>(module, "PreparedImage")
      .def_ro("placeholder", &PreparedImage::placeholder)
      .def_ro("tokens", &PreparedImage::tokens);
  nb::class_<BoundTokenizer>(module, "Tokenizer")
      .def(nb::init<const ConfigSource&, bool, nb::handle>(), nb::keep_alive<1, 4>(), Released())
      .def("encode", &ModelTokenizer::encode, Released())
      .def("decode", [](const BoundTokenizer& self, const Ids& ids, bool skips) { return self.decode(ids, skips); })
      .def("mark_chat", &ModelTokenizer::mark_chat, Released())
      .def("label", label, Released())
      .def("encode_row",
           [](BoundTokenizer& self, std::string_view row, bool trains_inputs) {
             Samples samples;
             for (auto& [ids, labels, images] : self.encode_row(row, trains_inputs))
               samples.emplace_back(std::move(ids), std::move(labels), std::move(images));
             return samples;
           })
      .def("has_tower", &ModelTokenizer::has_tower)
      .def("image_marker", &ModelTokenizer::image_marker)
      .def("encode_with_images", encode_with_images)
      .def("size", &ModelTokenizer::size)
      .def("id_of", &ModelTokenizer::id_of)
      .def("special_token", &ModelTokenizer::special_token)
      .def("added_tokens", &ModelTokenizer::added_tokens)
      .def("is_special", &ModelTokenizer::is_special)
      .def("chat_template", &ModelTokenizer::chat_template)
      .def("has_added_start", &ModelTokenizer::has_added_start)
      .def("set_chat_template", &ModelTokenizer::set_chat_template)
      .def("save", &ModelTokenizer::save, Released());
}

}  // namespace

void bind_models(nb::module_& module) {
  module.def("built_in_chat_template", built_in_chat_template, nb::arg("name"));
  bind_marked_chat(module);
  bind_tokenizer(module);
  bind_model(module);
}

}  // namespace burnish::python
