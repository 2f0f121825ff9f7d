#include <set>
#include <tuple>

#include <fmt/core.h>

#include "config/keys.h"
#include "config/run_config.h"
#include "config/spelling.h"
#include "support/testing.h"

namespace burnish {
namespace {

class Config : public testing::Test {
 protected:
  /// `text` starts on line 2.
  RunConfig read(const std::string& text, const std::vector<Override>& overrides = {}) {
    notices_.clear();
    return read_run_config({folder_.write("run.yml", "base_model: m\n" + text), overrides},
                           [this](const std::string& notice) { notices_.push_back(notice); });
  }

  testing::AssertionResult refuses(const std::string& text, std::initializer_list<std::string_view> parts,
                                   const std::vector<Override>& overrides = {}) {
    return is_refused([&] { read(text, overrides); }, parts);
  }

  bool noted(std::string_view part) const {
    return notices_.size() == 1 && notices_[0].find(part) != std::string::npos;
  }
  bool is_silent() const { return notices_.empty(); }
  const TemporaryFolder& folder() const { return folder_; }

 private:
  TemporaryFolder folder_;
  std::vector<std::string> notices_;
};

TEST_F(Config, NumbersAreReadInEverySpelling) {
  for (const std::string rate : {"2e-5", "\"2e-5\"", "0.00002", "2.0E-05", "+.00002 # comment"}) {
    EXPECT_EQ(read("learning_rate: " + rate).learning_rate, 2e-5) << rate;
  }
  EXPECT_EQ(read("warmup_ratio: .25").timing.warmup_ratio, 0.25);
  EXPECT_EQ(read("max_steps: 10_000").timing.max_steps, 10000);
  EXPECT_EQ(read("memory_limit: 1.5GiB").device.memory_limit, 3 << 29);
  EXPECT_EQ(read("gpu_memory_limit: 20").device.memory_limit, int64_t{20} << 30);
  EXPECT_EQ(read("memory_limit: 500 MB").device.memory_limit, 500'000'000);
}

TEST_F(Config, BadValuesNameTheLineAndWhatIsWanted) {
  EXPECT_TRUE(refuses("\nlora_r: big", {"run.yml:3", "`lora_r`", "whole number", "`big`"}));
  for (const std::string value : {"0", "-1", "1.5", "1e30", "nan", "[8]", "{a: 1}", "\"\""}) {
    EXPECT_TRUE(refuses("lora_r: " + value, {"run.yml:2", "`lora_r`"})) << value;
  }
  EXPECT_TRUE(refuses("learning_rate: 0,0002", {"a number"}));
  EXPECT_TRUE(refuses("lora_dropout: 1", {"below 1"}));
  EXPECT_TRUE(refuses("sample_packing: maybe", {"true or false"}));
  EXPECT_TRUE(refuses("memory_limit: lots", {"10GiB"}));
  EXPECT_TRUE(refuses("optimizer: muon", {"`muon`", "adamw_torch"}));
  EXPECT_TRUE(refuses("reference_ops: [glu, atention]", {"`atention`", "`all`", "attention_backward"}));
}

TEST_F(Config, BlankAndNeutralValuesPassInSilence) {
  const RunConfig config = read(
      "lora_r:\nwandb_project:\nrl: null\nload_in_4bit: false\ntokens: []\ntensor_parallel_size: 1\nspecial_tokens:\n"
      "save_strategy: no\neval_strategy: no\nfp16:\nbf16: auto\n");
  EXPECT_TRUE(is_silent());
  EXPECT_EQ(config.timing.eval_strategy, "no");
  EXPECT_EQ(config.device.precision, Precision::Auto);
}

TEST_F(Config, AnUnknownKeyGetsASuggestion) {
  EXPECT_TRUE(refuses("lora_alfa: 16", {"run.yml:2", "`lora_alfa`", "did you mean `lora_alpha`"}));
  EXPECT_TRUE(refuses("zzzzzz: 16", {"`zzzzzz`", "burnish keys"}));
  EXPECT_TRUE(refuses("datasets:\n  - path: a\n    type: completion\n    feld: x", {"run.yml:5", "`field`"}));
  EXPECT_TRUE(refuses("datasets:\n  - path: a\n    type: alpaca\n    temperature: 4", {"datasets[0].temperature"}));
}

TEST_F(Config, WhatIsNotBuiltIsRefusedByName) {
  for (const std::string line :
       {"adapter: ia3", "gptq: true", "rl: ppo", "tensor_parallel_size: 2", "save_safetensors: false",
        "plugins: [my.Plugin]", "model_type: AutoModelForSequenceClassification"}) {
    EXPECT_TRUE(refuses(line, {"run.yml:2", "`" + line.substr(0, line.find(':'))})) << line;
  }
}

TEST_F(Config, AllRefusedKeysAreNamedAtOnceAndBeforeOtherFaults) {
  EXPECT_TRUE(refuses("lora_r: big\nrl: ppo\nstreaming: true", {"run.yml:3: `rl`", "run.yml:4: `streaming`"}));
  EXPECT_TRUE(refuses("peft_init_lora_weights: false", {"run.yml:2", "B at zero"}));
  read("peft_init_lora_weights: True\nsample_packing_bin_size: 200");
  EXPECT_TRUE(is_silent());
}

TEST_F(Config, EveryFaultyKeyIsNamedInOneRun) {
  EXPECT_TRUE(
      refuses("lora_r: big\nlearning_rat: 1\nzebra: 1\ndatasets:\n  - {path: a, spilt: b, yak: 1}\n  - {type: alpaca}",
              {"run.yml:2: `lora_r`", "run.yml:3: `learning_rat`", "run.yml:4: `zebra`", "`split`?",
               "`datasets[0].yak`", "run.yml:7: `datasets[1]` has no `path`"}));
}

TEST_F(Config, OlderKeysAreKnown) {
  read("data_seed: 1\neval_table_max_new_tokens: 128\nqgalore_rank: 256\ndatasets: [{path: a, conversation: chatml}]");
  EXPECT_TRUE(noted("data_seed") && noted("eval_table_max_new_tokens") && noted("datasets[0].conversation"));
  EXPECT_EQ(read("noisy_embedding_alpha: 5").neftune_noise_alpha, 5);
  EXPECT_TRUE(refuses("noisy_embedding_alpha: 5\nneftune_noise_alpha: 6", {"contradicts"}));
}

TEST_F(Config, ADataFileIsRefusedBeforeItIsParsed) {
  EXPECT_TRUE(refuses(std::string(5 << 20, '['), {"too large for a config"}));
}

TEST_F(Config, ColumnsAndEncodingsAreChecked) {
  const std::string entry = "datasets:\n  - path: a.csv\n    type: columns\n    user: '{Q}'\n";
  const RunConfig config = read(entry + "    encoding: shift_jis", {{"datasets.0.assistant", "{A}"}});
  EXPECT_EQ(std::get<ColumnsFormat>(config.datasets[0].format).assistant, "{A}");
  EXPECT_EQ(config.datasets[0].encoding, "shift_jis");
  EXPECT_TRUE(refuses(entry, {"no `assistant`"}));
  EXPECT_TRUE(refuses(entry + "    assistant: {A}", {"run.yml:6", "in quotes"}));
  EXPECT_TRUE(refuses(entry + "    encoding: klingon", {"run.yml:6", "iconv"}));
}

TEST_F(Config, EachPreferenceKeyCountsWithItsMethodAndIsOtherwiseNoted) {
  const PreferenceOptions simpo = read("simpo_gamma: 0\ncpo_alpha: 0\nrl_beta: 2\nrl: simpo").preference;
  EXPECT_TRUE(is_silent());
  EXPECT_EQ(std::tuple(simpo.beta, simpo.simpo_gamma, simpo.nll_weight), std::tuple(2, 0, 0));
  EXPECT_EQ(read("rl: dpo\norpo_alpha: 0.7\ncpo_alpha: 1").preference.beta, 0.1);
  EXPECT_TRUE(noted("orpo_alpha, cpo_alpha: `rl: dpo` has no such setting"));
  EXPECT_FALSE(read("rl: false\nrl_beta: 0.7").preference.is_on());
  EXPECT_TRUE(noted("rl_beta: `rl` is not set"));
  EXPECT_EQ(read("rl: dpo\ndpo_loss_type: hinge\ndpo_label_smoothing: 0.1").preference.label_smoothing, 0);
  EXPECT_TRUE(noted("dpo_label_smoothing"));
  const RunConfig config = read("rl: kto\nsample_packing: true\ntrain_on_inputs: true\nlora_dropout: 0.1");
  EXPECT_FALSE(config.batch.sample_packing || config.data.train_on_inputs);
  EXPECT_TRUE(noted("sample_packing") && noted("train_on_inputs") && noted("lora_dropout"));
}

TEST_F(Config, PreferenceKeysThatCannotWorkAreRefused) {
  for (const auto& [text, part] : std::initializer_list<std::pair<std::string, std::string_view>>{
           {"rl: dop", "`rl`"},
           {"rl: orpo\nrl_beta: 0.2\norpo_alpha: 0.1", "contradicts `rl_beta`"},
           {"rl: dpo\nrl_beta: 0", "`rl_beta`"},
           {"rl: dpo\ndpo_loss_type: [sigmoid, aot]", "`dpo_loss_type[1]`"},
           {"rl: dpo\ndpo_loss_type: [sigmoid, sft]\ndpo_loss_weights: [1]", "each of the 2"},
           {"rl: dpo\ndpo_loss_type: [sigmoid]\ndpo_loss_weights: [0]", "no weight other than 0"},
           {"rl: dpo\ndatasets: [{path: a, type: chat_template, train_on_eos: all}]", "use `turn`"},
           {"rl: dpo\ndpo_loss_type: [exo_pair]", "`dpo_label_smoothing` above 0"},
           {"rl: dpo\ndpo_label_smoothing: 0.5", "below 0.5"},
           {"rl: dpo\ndpo_use_weighting: true", "`dpo_use_weighting`"},
           {"rl: dpo\nneftune_noise_alpha: 5", "does not go with `rl`"},
           {"datasets: [{path: a, type: alpaca}]\nrl: dpo", "is for supervised training"},
           {"datasets: [{path: a, type: chatml.intel}]", "set `rl`"},
           {"datasets: [{path: a, type: chat_template, field_chosen: b}]", "`type: chat_template.default`"},
           {"rl: dpo\ndatasets: [{path: a, type: zephyr.nectar}]", "zephyr.nectar"},
           {"rl: dpo\ndatasets: [{path: a, type: chatml.intel, field_chosen: b}]", "field_chosen"},
           {"rl: dpo\ndatasets: [{path: a, type: chat_template.argilla, field_messages: b}]", "field_messages"},
           {"rl: kto\ndatasets: [{path: a, type: chat_template, field_chosen: b}]", "`rl: kto`"},
           {"rl: kto\ndatasets: [{path: a, type: {field_chosen: b}}]", "field_chosen"}}) {
    EXPECT_TRUE(refuses(text, {"run.yml:", part})) << text;
  }
}

TEST_F(Config, AModelComesFromOnePlace) {
  EXPECT_EQ(read("base_model_config: m\ntokenizer_config: m").base_model, "m");
  EXPECT_TRUE(refuses("tokenizer_config: other", {"run.yml:2", "`base_model`"}));
  EXPECT_EQ(Json(read("model_config: {rope_theta: 5, rope_scaling: }").model_changes).dump(),
            R"({"rope_theta":5,"rope_scaling":null})");
  EXPECT_TRUE(refuses("model_config:\n  hidden_size: 8", {"run.yml:3", "`model_config.hidden_size`"}));
}

TEST_F(Config, ScheduleAndOrderKeysGiveWayAsInAxolotl) {
  const std::string floor = "cosine_min_lr_ratio: 0.1\ncosine_constant_lr_ratio: 0.8\n";
  EXPECT_EQ(read(floor).cosine.constant_lr_ratio, 0.8);
  EXPECT_TRUE(is_silent());
  EXPECT_EQ(read(floor + "lr_quadratic_warmup: true").cosine.min_lr_ratio, 0);
  EXPECT_TRUE(noted("cosine_min_lr_ratio, cosine_constant_lr_ratio: `lr_quadratic_warmup` wins"));
  EXPECT_FALSE(read(floor + "lr_quadratic_warmup: true\nlr_scheduler: linear").cosine.quadratic_warmup);
  EXPECT_TRUE(noted("cosine_constant_lr_ratio: `lr_scheduler` is not `cosine`"));
  EXPECT_EQ(read("cosine_constant_lr_ratio: 0.8").cosine.constant_lr_ratio, 1);
  EXPECT_TRUE(noted("it needs `cosine_min_lr_ratio`"));
  EXPECT_FALSE(read("group_by_length: true\nsample_packing: true").batch.groups_by_length);
  EXPECT_TRUE(noted("group_by_length: `sample_packing` wins"));
  EXPECT_FALSE(read("sample_packing_sequentially: true").batch.packs_in_order);
  EXPECT_TRUE(noted("`sample_packing` is off"));
}

TEST_F(Config, ADataSetsKeysMustSuitItsType) {
  EXPECT_TRUE(
      refuses("datasets: [{path: a, field_messages: b}]", {"`datasets[0].field_messages`", "`type: chat_template`"}));
  EXPECT_TRUE(refuses("datasets: [{path: a, type: jeopardy}]", {"`jeopardy`", "`alpaca`"}));
  EXPECT_TRUE(refuses("datasets: [{path: a, type: {fromat: b}}]", {"did you mean `format`"}));
  EXPECT_TRUE(
      refuses("datasets: [{path: a, type: sharegpt, message_field_role: b, message_property_mappings: {role: c}}]",
              {"contradicts"}));
  const RunConfig config =
      read("datasets: [{path: a, type: sharegpt, chat_template: tokenizer_default_fallback_chatml}]");
  const auto& chat = std::get<ChatFormat>(config.datasets.at(0).format);
  EXPECT_EQ(chat.field_messages, "conversations");
  EXPECT_TRUE(chat.chat_template.value_or(TemplateSource{}).is_fallback);
}

TEST_F(Config, ImageKeysAreReadAsAxolotlMeansThem) {
  const ImageOptions square = read("image_size: 512\nimage_resize_algorithm: lanczos").data.images;
  EXPECT_EQ(square, (ImageOptions{.size = {{512, 512}}, .keeps_shape = true, .resampling = Resampling::Lanczos}));
  EXPECT_EQ(read("image_size: [640, 480]").data.images, (ImageOptions{.size = {{.height = 480, .width = 640}}}));
  EXPECT_EQ(read("processor_kwargs: {max_pixels: 4096}").data.images.processor_kwargs, R"({"max_pixels":4096})");
  for (const std::string size : {"0", "[1]", "[1, 2, 3]", "big", "{width: 1}", "9000"})
    EXPECT_TRUE(refuses("image_size: " + size, {"run.yml:2", "`image_size"})) << size;
  read("image_resize_algorithm: bicubic");
  EXPECT_TRUE(noted("there is no `image_size`"));

  read("processor_type: AutoProcessor\nskip_prepare_dataset: true\nrole_boundaries: [{role: assistant, start: a}]");
  EXPECT_TRUE(noted("processor_type") && noted("skip_prepare_dataset") && noted("role_boundaries"));
  EXPECT_TRUE(refuses("role_boundaries: [{role: assistant, start: a, include_end: false}]", {"`train_on_eos: none`"}));
}

TEST_F(Config, TheTowerIsTrainedOrFrozenOnRequest) {
  EXPECT_EQ(read("freeze_mm_modules: false").lora.tower, TowerTraining::IfNamed);
  EXPECT_EQ(read("freeze_mm_modules: true").lora.tower, TowerTraining::Never);
  EXPECT_EQ(read("finetune_vision_layers: false").lora.tower, TowerTraining::Never);
  EXPECT_EQ(read("finetune_vision_layers: true\nfreeze_mm_modules: false").lora.tower, TowerTraining::Always);
  EXPECT_TRUE(refuses("finetune_vision_layers: true\nfreeze_mm_modules: true", {"run.yml:2", "run.yml:3"}));
}

TEST_F(Config, Fp8IsOneOfTheFormatsOfProducts) {
  EXPECT_EQ(read("products: auto").device.products, std::nullopt);
  EXPECT_EQ(read("products: int8\nfp8: false").device.products, ProductFormat::Int8);
  EXPECT_EQ(read("products: auto\nfp8: true").device.products, ProductFormat::Fp8);
  EXPECT_EQ(read("products: fp8\nfp8: true").device.products, ProductFormat::Fp8);
  EXPECT_TRUE(refuses("products: fp16\nfp8: true", {"run.yml:3", "run.yml:2", "`products: fp16`"}));
  EXPECT_TRUE(refuses("products: fp4", {"int8"}));
}

TEST_F(Config, QuantisationIsHonouredOrRefused) {
  EXPECT_EQ(read("adapter: qlora").quantization.bits, 4);
  EXPECT_FALSE(read("load_in_4bit: true\nbnb_config_kwargs: {bnb_4bit_use_double_quant: false}").quantization.nested);
  EXPECT_EQ(read("load_in_8bit: true").quantization.bits, 8);
  EXPECT_TRUE(noted("not LLM.int8"));
  EXPECT_TRUE(refuses("adapter: qlora\nload_in_4bit: false", {"run.yml:3", "`adapter: qlora`"}));
  EXPECT_TRUE(refuses("adapter: qlora\nload_in_8bit: true", {"run.yml:3", "run.yml:2"}));
  for (const std::string line : {"adapter: qlora", "load_in_4bit: true", "load_in_8bit: true"})
    EXPECT_EQ(read(line + "\nfp8: true").device.products, ProductFormat::Fp8) << line;
  EXPECT_TRUE(refuses("bnb_config_kwargs: {bnb_4bit_quant_type: fp4}", {"`nf4`"}));
  EXPECT_TRUE(refuses("bnb_config_kwargs: {llm_int8_skip_modules: [mlp]}", {"llm_int8_skip_modules"}));
  EXPECT_TRUE(refuses("bnb_4bit_use_double_quant: false", {"inside `bnb_config_kwargs`"}));
}

TEST_F(Config, WhatGoesByTheEvaluationLossNeedsEvaluations) {
  EXPECT_TRUE(refuses("early_stopping_patience: 3", {"run.yml:2", "`early_stopping_patience`", "never evaluates"}));
  EXPECT_TRUE(refuses("save_strategy: best\nval_set_size: 2\neval_strategy: no", {"`save_strategy`"}));
  EXPECT_TRUE(read("early_stopping_patience: 3\nval_set_size: 2").saving.ends_with_best());
}

TEST_F(Config, NotedKeysMakeOneBlock) {
  read(
      "hub_strategy: p\nsave_steps: .25\nsave_strategy: no\nmlflow_run_name: n\noptimizer: "
      "paged_adamw_8bit\ngradient_checkpointing: true\n"
      "plugins:\n  - axolotl.integrations.liger.LigerPlugin\n");
  EXPECT_TRUE(noted("hub_strategy: only the finished result is uploaded"));
  EXPECT_TRUE(noted("save_steps: `save_strategy: no` wins"));
  EXPECT_TRUE(noted("nothing is paged"));
  EXPECT_TRUE(noted("planner"));
}

TEST_F(Config, RepeatsAndContradictionsNameBothLines) {
  EXPECT_TRUE(refuses("seed: 1\nseed: 2", {"run.yml:3", "run.yml:2"}));
  EXPECT_TRUE(refuses("warmup_steps: 1\nwarmup_ratio: 0.1", {"run.yml:3", "run.yml:2"}));
  EXPECT_TRUE(refuses("bf16: true\nfp16: true", {"run.yml:3", "run.yml:2"}));
  EXPECT_TRUE(refuses("val_set_size: 0.1\ntest_datasets: [{path: a}]", {"run.yml:3", "run.yml:2"}));
  EXPECT_TRUE(refuses("eval_steps: 5", {"run.yml:2", "val_set_size"}));
  EXPECT_TRUE(refuses("val_set_size: 4\neval_steps: 5\neval_strategy: no", {"run.yml:3", "eval_strategy"}));
  EXPECT_TRUE(refuses("batch_size: 5\nmicro_batch_size: 2", {"multiple"}));
  EXPECT_EQ(read("batch_size: 6\nmicro_batch_size: 2").batch.gradient_accumulation_steps, 3);
}

TEST_F(Config, TwoNamesForOneSettingMustAgree) {
  EXPECT_EQ(read("bf16: true\nbfloat16: yes").device.precision, Precision::Bf16);
  EXPECT_EQ(read("bfloat16: true\nbf16: auto").device.precision, Precision::Bf16);
  EXPECT_EQ(read("float16: true\nfp16: false").device.precision, Precision::Fp16);  // In Axolotl, without autocast.
  EXPECT_EQ(read("memory_limit: 2GiB\ngpu_memory_limit: 2").device.memory_limit, int64_t{2} << 30);
  for (const std::string text :
       {"bf16: true\nbfloat16: false", "bfloat16: true\nfloat16: true", "memory_limit: 1\ngpu_memory_limit: 2",
        "eval_strategy: no\nevaluation_strategy: epoch"}) {
    EXPECT_TRUE(refuses(text, {"run.yml:3", "run.yml:2"})) << text;
  }
}

TEST_F(Config, KeysWithNothingToActOnAreNoted) {
  const std::string keys = "eot_tokens: [a]\nchat_template_kwargs: {a: 1}\ntrain_on_inputs: true\n";
  read(keys + "datasets: [{path: a, type: alpaca, trust_remote_code: true}]");
  EXPECT_TRUE(noted("eot_tokens, chat_template_kwargs: no data set"));
  EXPECT_TRUE(noted("datasets[0].trust_remote_code: "));
  read(keys + "datasets: [{path: a, type: chat_template}]");
  EXPECT_TRUE(is_silent());
}

TEST_F(Config, BesideAnAdapterOnlyTheWholeTextModelMayBeUnfrozen) {
  read("adapter: lora\nunfrozen_parameters:\n  - ^model.language_model.*\n  - ^lm_head.*");
  EXPECT_TRUE(noted("not lm_head"));
  for (const std::string list : {"[^lm_head.*]", "[^model.language_model.*, ^model.vision_tower.*]", "[layers.2]"})
    EXPECT_TRUE(refuses("unfrozen_parameters: " + list + "\nadapter: lora", {"run.yml:2", "`unfrozen_parameters`"}))
        << list;
}

TEST_F(Config, ATemplateFileIsUtf8AndLosesItsByteOrderMark) {
  const std::string key = "chat_template_jinja: ";
  const RunConfig config = read(key + folder().write("marked.jinja", "\xef\xbb\xbf{{ x }}").string());
  EXPECT_EQ(config.tokenizer.chat_template.value_or(TemplateSource{}).text, "{{ x }}");
  EXPECT_TRUE(refuses(key + folder().write("wide.jinja", "\xff\xfe{").string(), {"wide.jinja:1", "UTF-8"}));
}

TEST_F(Config, OverridesReplaceUnsetAndReachNestedKeys) {
  const RunConfig config =
      read("lora_r: 8\nwarmup_ratio: 0.1\ndatasets:\n  - path: a\n", {{"lora_r", "4"},
                                                                      {"warmup_ratio", ""},
                                                                      {"warmup_steps", "5"},
                                                                      {"output_dir", "a: b"},
                                                                      {"datasets.0.path", "b"},
                                                                      {"special_tokens.pad_token", "<pad>"},
                                                                      {"lora_target_modules", "[q_proj, v_proj]"}});
  EXPECT_EQ(config.lora.rank, 4);
  EXPECT_EQ(config.timing.warmup_steps, 5);
  EXPECT_EQ(config.output_dir, "a: b");
  EXPECT_EQ(config.datasets.at(0).path, "b");
  EXPECT_EQ(config.tokenizer.special_tokens.at(0).second, "<pad>");
  EXPECT_EQ(std::get<0>(config.lora.target_modules), (std::vector<std::string>{"q_proj", "v_proj"}));
  EXPECT_TRUE(refuses("", {"command line", "`lora_alpha`"}, {{"lora_alfa", "1"}}));
  EXPECT_TRUE(refuses("", {"twice"}, {{"seed", "1"}, {"seed", "2"}}));
  EXPECT_TRUE(refuses("datasets: [{path: a}]", {"no entry `3`"}, {{"datasets.3.path", "b"}}));
}

TEST_F(Config, AnOverrideOfATextIsTakenAsItIs) {
  const RunConfig config = read("datasets: [{path: a}]", {{"datasets.0.type.format", "[INST] {instruction} [/INST]"},
                                                          {"datasets.0.type.no_input_format", "{instruction}: "},
                                                          {"special_tokens.pad_token", "[PAD]"}});
  const auto& format = std::get<InstructionFormat>(config.datasets.at(0).format);
  EXPECT_EQ(format.format, "[INST] {instruction} [/INST]");
  EXPECT_EQ(format.no_input_format, "{instruction}: ");
  EXPECT_EQ(config.tokenizer.special_tokens.at(0).second, "[PAD]");
}

TEST_F(Config, AnEmptyListClearsTheRolesToTrain) {
  const auto roles = [&](const std::string& value) {
    const RunConfig config = read("datasets: [{path: a, type: chat_template, roles_to_train: " + value + "}]");
    return std::get<ChatFormat>(config.datasets.at(0).format).roles_to_train;
  };
  EXPECT_TRUE(roles("[]").empty());
  EXPECT_EQ(roles("null"), std::vector<std::string>{"assistant"});
  EXPECT_TRUE(refuses("datasets: [{path: a, roles_to_train: []}]", {"only with `type: chat_template`"}));
}

TEST_F(Config, ADataSetMayBeWrittenAsForOtherPrograms) {
  const std::string entry = "[{path: json, type: '', data_files: {train: a, test: [b]}";
  const RunConfig config = read("datasets: " + entry + ", split: 'test[:5]'}]\ntest_datasets: " + entry + "}]");
  EXPECT_TRUE(std::holds_alternative<AnyFormat>(config.datasets.at(0).format));
  EXPECT_EQ(config.datasets.at(0).data_files, std::vector<std::string>{"b"});
  EXPECT_EQ(config.datasets.at(0).split, "train[:5]");
  EXPECT_EQ(config.test_datasets.at(0).data_files, std::vector<std::string>{"b"});
  EXPECT_EQ(read("datasets: " + entry + "}]").datasets.at(0).data_files, std::vector<std::string>{"a"});
  EXPECT_TRUE(refuses("datasets: " + entry + ", split: dev}]", {"no split `dev`"}));
  EXPECT_TRUE(refuses("datasets: [{path: a, train_on_split: train}]", {"did you mean `split`"}));
}

TEST_F(Config, DataSetsAreRead) {
  const RunConfig config = read(R"(datasets:
  - path: a.jsonl
    type: #alpaca
      format: "Q: {input}\n"
  - &chat
    path: b.jsonl
    type: chat_template
    split: train[:20%]
    field_messages: conversations
    message_property_mappings: {role: from, content: value}
    train_on_eos: last
  - <<: *chat
    path: c.jsonl
chat_template_kwargs: {enable_thinking: false, name: "7"}
)");
  ASSERT_EQ(config.datasets.size(), 3);
  EXPECT_EQ(std::get<InstructionFormat>(config.datasets[0].format).format, "Q: {input}\n");
  EXPECT_EQ(config.datasets[2].path, "c.jsonl");
  EXPECT_EQ(config.datasets[2].split, "train[:20%]");
  const auto& chat = std::get<ChatFormat>(config.datasets[2].format);
  EXPECT_EQ(chat.field_messages, "conversations");
  EXPECT_EQ(chat.message_property_mappings.at(1).second, "value");
  EXPECT_EQ(chat.train_on_eos, TrainOnEnd::Last);
  EXPECT_EQ(Json(config.data.chat_template_kwargs).dump(), R"({"enable_thinking":false,"name":"7"})");
}

TEST_F(Config, DeepSpeedSettingsMustAgree) {
  const auto file = folder().write("zero.json", R"({"zero_optimization": {"stage": 1}, "gradient_clipping": "auto"})");
  read("deepspeed: " + file.string());
  EXPECT_TRUE(noted("stage 1"));
  read("deepspeed: missing.json");
  EXPECT_TRUE(noted("does not exist"));
  EXPECT_TRUE(refuses("deepspeed: {gradient_clipping: 0.3}", {"gradient_clipping", "contradicts"}));
}

TEST_F(Config, BrokenYamlIsRefusedAndNeverExplodes) {
  EXPECT_TRUE(refuses("seed: 1\n  lora_r: 2", {"run.yml:3", "not valid YAML"}));
  EXPECT_TRUE(refuses("---\nseed: 1", {"second document"}));
  EXPECT_TRUE(refuses("---\n,", {"run.yml"}));
  EXPECT_TRUE(refuses("a: &a [*a]", {"alias"}));
  EXPECT_TRUE(refuses("a: " + std::string(100'000, '['), {"run.yml"}));
  std::string laughs = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 60; ++i) {
    const std::string last = "*a" + std::to_string(i - 1);
    const std::string name = "a" + std::to_string(i);
    laughs.append(name).append(": &").append(name).append(" [").append(last).append(", ").append(last).append("]\n");
  }
  EXPECT_TRUE(refuses(laughs, {"too large"}));
  EXPECT_TRUE(is_refused([&] { read_run_config({folder().write("empty.yml", "")}, {}); }, {"empty.yml", "mapping"}));
}

TEST_F(Config, AWordIsReadInAnySpellingThatHasOneMeaning) {
  for (const std::string word : {"QLoRA", "qlora.", "ｑｌｏｒａ", "qlora\u00a0"}) {
    EXPECT_EQ(read("Adapter: " + word).quantization.bits, 4) << word;
    EXPECT_EQ(read("", {{"adapter", word}}).quantization.bits, 4) << word;
  }
  const RunConfig config = read("sample_packing: true.\ndatasets: [{PATH: A.jsonl., type: Alpaca}]");
  EXPECT_TRUE(config.batch.sample_packing);
  EXPECT_EQ(config.datasets.at(0).path, "A.jsonl.");
  EXPECT_TRUE(std::holds_alternative<AlpacaFormat>(config.datasets.at(0).format));
  EXPECT_TRUE(refuses("seed: 1\nSeed: 2", {"run.yml:3", "`Seed`"}));
  EXPECT_TRUE(refuses("devices: 1²", {"`1²`"}));
}

TEST_F(Config, APastedLayoutIsReadAndItsTextsStayAsTyped) {
  const std::string block = "t: |\n  a:\u00a0b\n  \tc\n";
  const Json clean = parse_config("d:\n  - p: a\n    q: b\n" + block, "run.yml").json();
  EXPECT_EQ(*clean.find("t"), Json("a:\u00a0b\n\tc\n"));
  for (const std::string start : {"d:\n\t- p: a\n    q: b\n", "d:\n\t- p: a\n\t  q: b\n", "d:\n\t- p: a\n\t\tq: b\n",
                                  "d:\u00a0\n\u00a0\u00a0-\u00a0p:\u00a0a\n\u00a0 \u00a0 q:\u00a0 b\n"}) {
    EXPECT_EQ(parse_config(start + block, "run.yml").json(), clean) << start;
    EXPECT_EQ(parse_config(fmt::format("```yaml\n{}{}```\n", start, block), "run.yml").json(), clean) << start;
  }
  EXPECT_TRUE(refuses("a:\n    b:\n\t\tc: 1", {"how wide a tab is"}));
}

TEST_F(Config, EveryLineEndingAndAByteOrderMarkAreRead) {
  for (const char* text : {"# a\rbase_model: m\rseed: 7\r",
                           "\xef\xbb\xbf"
                           "base_model: m\r\nseed: 7\r\n"}) {
    EXPECT_EQ(read_run_config({folder().write("run.yml", text)}, {}).batch.seed, 7);
  }
}

TEST(KeyTable, AKeyThatActsThroughAnotherNamesOneThatIsRecorded) {
  for (const Key& key : key_table()) {
    if (key.effect.kind != KeyEffect::Kind::Through) continue;
    const Key* other = find_key(key.effect.name);
    EXPECT_TRUE(other != nullptr && (other->effect.value != nullptr || other->effect.kind == KeyEffect::Kind::Weights))
        << key.description.name;
  }
}

TEST(KeyTable, NamesEachKeyOnce) {
  std::set<std::string_view> names;
  for (const Key& key : key_table()) EXPECT_TRUE(names.insert(key.description.name).second) << key.description.name;
}

}  // namespace
}  // namespace burnish
