#include "verbs.h"

#include <fmt/core.h>

#include "answering.h"
#include "burnish/commands.h"
#include "burnish/compare.h"
#include "burnish/doctor.h"
#include "burnish/export.h"
#include "burnish/init.h"
#include "burnish/push.h"
#include "burnish/sweep.h"
#include "completion.h"
#include "help.h"
#include "inference.h"

namespace burnish::cli {
namespace {

constexpr Option kInitOptions[] = {
    {"output", "FILE", "The config to write (burnish.yml)"},
    {"type", "TYPE", "The data set's `type`, if its columns do not settle it"},
};

void run_init(const Arguments& arguments, Console& console) {
  console.outlive_reader();
  const std::span<const std::string> operands = arguments.operands();
  if (operands.size() != 2) throw InputError("this command takes a model and a data set; --help describes it");
  InitOptions options{.model = operands[0], .data = operands[1], .settings = arguments.overrides()};
  options.file = arguments.text("output").value_or(options.file);
  if (const auto type = arguments.text("type")) options.settings.push_back({.key = "datasets.0.type", .value = *type});
  const std::string text = init(options, console);
  console.print(fmt::format("{0}\nThis is in {1}. To start: burnish train {1}\n", text, options.file.string()));
}

constexpr Option kTrainOptions[] = {
    {"sweep", "FILE", "Train each combination of the values in this file, and compare the runs"}};

void run_sweep(const ConfigSource& source, const std::string& file, Console& console) {
  const SweepResult result = sweep(source, {.file = file}, console);
  console.print(result.table);
  for (const std::filesystem::path& folder : result.diverged) console.print(folder.string() + " has diverged\n");
  if (result.interrupted) {
    console.print("Stopped. To go on, give the same command again\n");
  } else if (result.page.empty()) {
    console.print(fmt::format("The only result is in {}\n", result.finished.front().string()));
  } else {
    console.on_status("The curves are in " + result.page.string());
  }
  if (result.interrupted || result.refused.empty()) return;
  throw InputError(fmt::format("{} of the runs could not be trained, such as {}; the notes above say why",
                               result.refused.size(), result.refused.front().string()));
}

void run_train(const Arguments& arguments, Console& console) {
  console.outlive_reader();
  if (const auto file = arguments.text("sweep")) return run_sweep(arguments.config(), *file, console);
  const TrainResult result = train_on_all_devices(arguments.config(), console);
  if (result.rank != 0) return;
  if (result.interrupted) {
    const std::string next =
        fmt::format("To go on from {}, add --auto-resume-from-checkpoints", result.checkpoint.string());
    console.print(fmt::format("Stopped after step {}. {}\n", result.steps,
                              result.checkpoint.empty() ? "There is no checkpoint" : next));
    return;
  }
  console.print(fmt::format("Trained {} steps in {}. The {} is in {}\n", result.steps, format_duration(result.seconds),
                            result.is_whole_model ? "model" : "adapter", result.output_dir.string()));
  if (!result.hub_url.empty()) console.print(fmt::format("It is also at {}\n", result.hub_url));
}

void run_verify(const Arguments& arguments, Console& console) {
  const std::string path = arguments.operand("path");
  const VerifyResult result = verify(path);
  bool is_whole = true;
  for (const VerifyResult::Part& part : result.parts) {
    const std::string_view whole = part.has_hashes ? "whole" : "whole, as far as can be told without a manifest";
    console.print(fmt::format("{}: {}\n", part.path.string(), part.problems.empty() ? whole : "damaged"));
    for (const std::string& problem : part.problems) console.print(fmt::format("  {}\n", problem));
    is_whole &= part.problems.empty();
  }
  if (result.is_unfinished) console.print("The last run in this folder has saved no result\n");
  const std::string newest = result.newest_checkpoint.empty()
                                 ? "there is no whole checkpoint"
                                 : "the newest whole checkpoint is " + result.newest_checkpoint.string();
  if (!is_whole || !result.newest_checkpoint.empty())
    console.print(fmt::format("{}; {}\n", is_whole ? "Nothing is damaged" : "There is damage", newest));
  if (!is_whole) throw Error(path + " is not whole");
}

constexpr Option kPreprocessOptions[] = {
    {"debug", "", "Show the first samples, with their trained tokens marked"},
    {"debug_num_examples", "N", "How many to show (5)"},
    {"dump", "FILE", "Write each kept sample as a JSON line with input_ids and labels"},
};

void run_preprocess(const Arguments& arguments, Console& console) {
  const PreprocessOptions options{.examples = arguments.integer("debug_num_examples", arguments.is_on("debug") ? 5 : 0),
                                  .dump = arguments.text("dump").value_or("")};
  const PreprocessResult result = preprocess(arguments.config(), options, console);
  for (const Example& example : result.examples) {
    console.print(fmt::format("-- {}\n", example.origin));
    for (const Example::Piece& piece : example.pieces) {
      piece.trained ? console.print_highlighted(piece.text) : console.print(piece.text);
    }
    console.print("\n\n");
  }
  console.print(result.audit + "\n");
}

constexpr Option kJsonOption[] = {{"json", "", "Print one JSON line"}};

constexpr Option kEvaluateOptions[] = {kJsonOption[0], {"base", "", "Score the base model"}};

void run_evaluate(const Arguments& arguments, Console& console) {
  const Evaluation result = evaluate(arguments.config(), console, {.base = arguments.is_on("base")});
  console.print(arguments.is_on("json") ? to_json(result) + "\n" : fmt::format("Loss {}\n", describe(result)));
}

constexpr Option kCompareOptions[] = {{"output", "FILE", "The page to write (comparison.html)"}};

void run_compare(const Arguments& arguments, Console& console) {
  if (!arguments.overrides().empty()) throw InputError("this command takes folders and --output; --help describes it");
  const std::vector<std::filesystem::path> folders(arguments.operands().begin(), arguments.operands().end());
  const std::string page = arguments.text("output").value_or("comparison.html");
  console.print(compare(folders, page));
  console.on_status("The curves are in " + page);
}

void run_plan(const Arguments& arguments, Console& console) {
  const PlanResult result = plan(arguments.config(), console);
  if (arguments.is_on("json")) {
    console.print(to_json(result) + "\n");
    return;
  }
  const auto row = [&](std::string_view name, int64_t bytes) {
    console.print(fmt::format("  {:<28}{:>12}\n", name, format_bytes(bytes)));
  };
  console.print(fmt::format("{} trainable parameters on {}\n", result.trainable_parameters, result.device));
  if (result.devices > 1)
    console.print(fmt::format("Each of {} devices, with ZeRO stage {}:\n", result.devices, result.zero_stage));
  for (const PlanResult::Part& part : result.parts) row(part.name, part.bytes);
  row("peak", result.peak_bytes);
  row("limit", result.limit_bytes);
  if (result.host_bytes > 0) row("offloaded to the host", result.host_bytes);
  if (result.devices > 1) row("sent in a step", result.sent_bytes);
  console.print(fmt::format("It {}: passes of up to {} tokens, {}\n", result.fits ? "fits" : "does not fit",
                            result.pass_tokens, result.recomputation));
}

void run_merge_lora(const Arguments& arguments, Console& console) {
  console.outlive_reader();
  const MergeResult result = merge_lora(arguments.config(), console);
  console.print(
      fmt::format("Changed {} tensors. The model is in {}\n", result.changed_tensors, result.folder.string()));
}

constexpr std::string_view kQuantizations = "bf16|f16|q8_0|q6_k|q5_k_m|q4_k_m|q4_0";

constexpr Option kExportOptions[] = {
    {"format", "gguf", "The file's format (gguf)"},
    {"quantization", kQuantizations, "How the matrices are stored; several with commas (bf16)"},
    {"part", "model|adapter|base", "The trained model, its adapter alone, or the base under that (model)"},
};

void run_export(const Arguments& arguments, Console& console) {
  console.outlive_reader();
  ExportOptions options;
  options.format = arguments.text("format").value_or(options.format);
  options.quantization = arguments.text("quantization").value_or(options.quantization);
  options.part = arguments.text("part").value_or(options.part);
  const ExportResult result = export_model(arguments.config(), options, console);
  for (const std::filesystem::path& file : result.files) {
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(file));
    console.print(fmt::format("Wrote {} ({})\n", file.string(), format_bytes(bytes)));
  }
  if (!result.projector.empty()) {
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(result.projector));
    console.print(fmt::format("Wrote {} ({}), which llama.cpp takes as --mmproj\n", result.projector.string(),
                              format_bytes(bytes)));
  }
  if (!result.modelfile.empty())
    console.print(fmt::format("For Ollama: ollama create NAME --file {}\n", result.modelfile.string()));
}

constexpr Option kPushOptions[] = {
    {"part", "adapter|merged|gguf", "What to upload (the result as it was trained)"},
    {"quantization", kQuantizations, "With gguf; several with commas (those exported, or q4_k_m)"},
    {"commit_message", "TEXT", "The commit's title on the Hub"},
};

void run_push(const Arguments& arguments, Console& console) {
  console.outlive_reader();
  const PushOptions options{.part = arguments.text("part").value_or(""),
                            .quantization = arguments.text("quantization").value_or(""),
                            .commit_message = arguments.text("commit_message").value_or("")};
  const PushResult result = push(arguments.config(), options, console);
  console.print(fmt::format("{} at {}, which is {}\n", result.commit.empty() ? "It was already" : "It is now",
                            result.url, result.is_private ? "private" : "public"));
}

constexpr Option kBenchOptions[] = {
    {"shape", "NAME", "A model's shape or its config.json; required, and a wrong name lists them"},
    {"rank", "N", "The adapter's rank (16)"},
    {"targets", "all|attention|experts|full", "The layers to adapt, or full fine-tuning (all)"},
    {"dropout", "P", "The adapter's dropout (0)"},
    {"seq", "N", "Tokens in a sample (2048)"},
    {"batch", "N", "Samples in a micro-batch (2)"},
    {"generate", "N", "Time N new tokens for each of --batch texts, after prompts of --seq; --rank 0 is no adapter"},
    {"accumulate", "N", "Micro-batches in a step (4)"},
    {"steps", "N", "Timed steps (5)"},
    {"warm_up", "N", "Untimed steps before them (2)"},
    {"checkpointing", "", "Recompute every layer, even if memory does not ask for it"},
    {"profile", "", "Also print the time of each op in the last step; timing them slows the run"},
    {"device", "NAME", "auto, cpu, cuda or hip (auto)"},
    {"bf16", "", "bf16 arithmetic: the default on a GPU, where --no-bf16 gives fp32"},
    {"memory_limit", "SIZE", "The memory that the step may use, such as 10GiB"},
    {"threads", "N", "CPU threads (all cores)"},
    {"optimizer", "NAME", "A name of AdamW, such as adamw_8bit (adamw_torch_fused)"},
    {"nf4", "", "QLoRA: keep the projections in 4 bits"},
    {"mxfp4", "", "Keep gpt-oss's experts in MXFP4, as it is published"},
    {"master_weights", "BOOL", "With --targets full, keep fp32 masters (auto)"},
    {"rl", "NAME",
     "dpo: each sample is a pair, and both sides count. grpo: --batch prompts get completions of --generate"},
    {"prompt", "N", "With --rl dpo, the first N tokens of both sides are one prompt (0)"},
    {"group", "N", "With --rl grpo, the completions of each prompt (8)"},
    {"images", "N", "Pictures of 640 x 480 in each sample, whose tokens come on top of --seq (0)"},
    {"finetune_vision_layers", "", "With --images, train the vision tower too"},
    {"products", "FORMAT", "Of the large products: bf16, fp16, fp8 or int8 (auto)"},
    {"fp8", "", "The same as --products fp8"},
};

void run_bench(const Arguments& arguments, Console& console) {
  arguments.refuse_config();
  BenchOptions options{.shape = arguments.required_text("shape")};
  options.rank = arguments.integer("rank", options.rank);
  options.targets = arguments.text("targets").value_or(options.targets);
  options.dropout = arguments.number("dropout", options.dropout);
  options.sequence_len = arguments.integer("seq", options.sequence_len);
  options.batch = arguments.integer("batch", options.batch);
  options.generate = arguments.integer("generate", 0);
  options.accumulate = arguments.integer("accumulate", options.accumulate);
  options.steps = arguments.integer("steps", options.steps);
  options.warm_up = arguments.integer("warm_up", options.warm_up);
  options.checkpointing = arguments.is_on("checkpointing");
  options.nf4 = arguments.is_on("nf4");
  options.mxfp4 = arguments.is_on("mxfp4");
  options.rl = arguments.text("rl").value_or("");
  options.prompt = arguments.integer("prompt", options.prompt);
  options.group = arguments.integer("group", options.group);
  options.images = arguments.integer("images", options.images);
  options.adapts_tower = arguments.is_on("finetune_vision_layers");
  options.profile = arguments.is_on("profile");
  for (const char* key :
       {"device", "bf16", "products", "fp8", "memory_limit", "threads", "optimizer", "master_weights"}) {
    if (const auto value = arguments.text(key)) options.settings.push_back({.key = key, .value = *value});
  }
  const BenchResult result = bench(options, console);
  if (options.profile) console.on_status(result.profile);
  console.print(to_json(result) + "\n");
}

constexpr Option kKeysOptions[] = {{"json_schema", "", "Print a JSON schema of the config, for editors"}};

constexpr Option kDoctorOptions[] = {
    {"device", "NAME", "auto, cpu, cuda or hip (auto)"},
    {"skip_train", "", "Leave out the training steps"},
    kJsonOption[0],
};

void run_doctor(const Arguments& arguments, Console& console) {
  arguments.refuse_config();
  const DoctorOptions options{.device = arguments.text("device").value_or("auto"),
                              .skip_train = arguments.is_on("skip_train")};
  // Each line is out before the next check starts, in case a driver takes the process down.
  const DoctorResult result = doctor(options, [&](const DoctorResult::Check& check) {
    if (arguments.is_on("json")) return;
    std::string detail;
    for (const char c : check.detail) detail += c == '\n' ? fmt::format("\n{:22}", "") : std::string(1, c);
    console.print(fmt::format("{:<8}{:<14}{}\n", check.ok ? "ok" : "FAILED", check.name, detail));
  });
  if (arguments.is_on("json")) console.print(to_json(result) + "\n");
  if (!result.ok()) throw Error(fmt::format("the `{}` check failed", result.checks.back().name));
}

void run_keys(const Arguments& arguments, Console& console) {
  arguments.refuse_config();
  console.print(arguments.is_on("json_schema") ? config_json_schema() : keys_as_markdown());
}

void run_completion(const Arguments& arguments, Console& console) {
  console.print(completion_script(arguments.operand("shell")));
}

constexpr Verb kVerbs[] = {
    {"init", "MODEL DATA", "Write a config that fits the model, the data and this machine", kInitOptions, run_init},
    {"train", "CONFIG", "Check the config, data and memory, then train an adapter or the whole model", kTrainOptions,
     run_train},
    {"preprocess", "CONFIG", "Tokenise and audit the data; needs no weights", kPreprocessOptions, run_preprocess},
    {"plan", "CONFIG", "Say how much memory a run needs; needs only config.json", kJsonOption, run_plan},
    {"evaluate", "CONFIG", "Measure the loss of the trained model, or of its base", kEvaluateOptions, run_evaluate},
    {"inference", "CONFIG", "Chat with the trained model, or compare it with its base", kInferenceOptions,
     run_inference},
    {"predict", "CONFIG", "Answer many rows, and measure the answers", kPredictOptions, run_predict},
    {"serve", "CONFIG", "Serve the trained model on OpenAI's routes", kServeOptions, run_serve},
    {"compare", "FOLDER...", "Show runs side by side, in a table and a page", kCompareOptions, run_compare},
    {"merge-lora", "CONFIG", "Write the base model plus its adapter to output_dir/merged", {}, run_merge_lora},
    {"export", "CONFIG", "Write a GGUF file for llama.cpp and Ollama to output_dir/gguf", kExportOptions, run_export},
    {"push", "CONFIG", "Upload the result to hub_model_id on the Hugging Face Hub", kPushOptions, run_push},
    {"verify", "PATH", "Say whether a checkpoint, adapter or output folder is whole", {}, run_verify},
    {"doctor", "", "Prove that this machine trains correctly, or say why not", kDoctorOptions, run_doctor},
    {"bench", "", "Time the training step, or generation, on random weights", kBenchOptions, run_bench},
    {"keys", "", "List the config keys, as Markdown", kKeysOptions, run_keys},
    {"completion", "bash|zsh|fish", "Print a script that completes these commands in a shell", {}, run_completion},
};

}  // namespace

std::span<const Verb> verbs() { return kVerbs; }

}  // namespace burnish::cli
