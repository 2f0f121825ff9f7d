#include "burnish/doctor.h"

#include <functional>

#include <fmt/format.h>

#include "backends/reference/reference_backend.h"
#include "burnish/commands.h"
#include "burnish/display.h"
#include "check/self_check.h"
#include "check/small_tower.h"
#include "check/trial.h"
#include "core/error.h"
#include "images/codecs/codec.h"
#include "nn/decoder.h"
#include "platform/host.h"
#include "platform/system.h"
#include "session/compute.h"
#include "session/modules.h"

namespace burnish {
namespace {

constexpr int64_t kTrialSteps = 5;
constexpr std::string_view kReport = "please report this, with the output of `burnish doctor`";

/// The only part of the environment that is shown.
constexpr const char* kShownVariables[] = {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                           "HSA_OVERRIDE_GFX_VERSION"};

std::string without_home(std::string text) {
  const std::string home = environment_variable("HOME").value_or("/") + "/";
  for (size_t at = 0; home.size() > 2 && (at = text.find(home, at)) != std::string::npos;)
    text.replace(at, home.size(), "~/");
  return text;
}

std::string describe_build() {
  std::string text = fmt::format("Burnish {}, compiler {}, {}; {} CPUs, {} of memory", version(), __VERSION__,
                                 system_description(), usable_cpu_count(), format_bytes(host_memory().total));
  for (const char* name : kShownVariables) {
    if (const auto value = environment_variable(name)) text += fmt::format("; {}={}", name, *value);
  }
  return text;
}

/// Runs on text do without this module, so its absence is no failure.
std::string describe_codecs() {
  try {
    load_codec(ImageFormat::Jpeg);
    return "images: loaded";
  } catch (const Error& error) {
    return fmt::format("images: {}", error.what());
  }
}

/// Each check returns what it found, or throws an Error with a remedy.
class Examination {
 public:
  explicit Examination(const DoctorOptions& options) { config_.device = options.device; }

  /// Settles on a device: the one that is named, or else a GPU that this machine has, or else the CPU.
  std::string modules() {
    std::vector<std::string> lines;
    std::string_view needed;
    bool has_gpu = false;
    for (const DeviceKind& kind : device_kinds()) {
      std::string problem;
      try {
        load_module(kind);
      } catch (const Error& error) {
        problem = error.what();
      }
      lines.push_back(fmt::format("{}: {}", kind.name, problem.empty() ? "loaded" : problem));
      const Presence presence = kind.presence();
      if (config_.device != kind.name && (config_.device != "auto" || presence == Presence::None)) continue;
      if (has_gpu) continue;
      has_gpu = presence == Presence::Certain;
      if (problem.empty()) candidates_.push_back(&kind);
      if (!problem.empty()) needed = kind.name;
    }
    lines.push_back(describe_codecs());
    std::string text = fmt::format("{}", fmt::join(lines, "\n"));
    if (candidates_.empty()) fail("{}\nThe {} module is needed here. {}", text, needed, other_devices());
    return text;
  }

  std::string device() {
    std::vector<std::string> lines;
    for (const DeviceKind* kind : candidates_) {
      try {
        compute_ = start_compute(*kind, config_);
      } catch (const Error& error) {
        lines.push_back(fmt::format("{}: {}", kind->name, error.what()));
        continue;
      }
      kind_ = kind;
      const DeviceInfo& info = compute_.info;
      lines.push_back(fmt::format("{}: {}", compute_.description(), info.details));
      if (!compute_.is_host()) {
        lines.back() +=
            fmt::format("; {} of {} free{}", format_bytes(info.free_memory), format_bytes(info.total_memory),
                        info.shares_host_memory ? ", shared with the host" : "");
      }
      if (!info.notice.empty()) lines.push_back(info.notice);
      return fmt::format("{}", fmt::join(lines, "\n"));
    }
    fail("{}\n{}", fmt::join(lines, "\n"), other_devices());
  }

  /// A device that has started is within reach. If it is not, load_backend has said why.
  std::string access() const {
    const std::vector<std::filesystem::path> files = kind_->device_files();
    std::string text;
    for (const auto& file : files) text += (text.empty() ? "can read and write " : ", ") + file.string();
    return files.empty() ? "no device files are needed" : text;
  }

  /// Row i of the input is i % 3 + 1 throughout, and row j of the weight counts from -j, so every sum is exact.
  std::string product() const {
    constexpr int64_t kSide = 16;
    Backend& backend = *compute_.backend;
    Device device(backend, int64_t{40} << 20);
    const auto matrix = [&](const std::function<int64_t(int64_t, int64_t)>& value) {
      std::vector<float> values(kSide * kSide);
      for (int64_t i = 0; i < kSide * kSide; ++i) values[i] = static_cast<float>(value(i / kSide, i % kSide));
      const Tensor tensor = device.arena().push(compute_.dtype, kSide, kSide);
      device.write(values, tensor);
      return tensor;
    };
    const op::Linear linear{.input = matrix([](int64_t i, int64_t /*k*/) { return i % 3 + 1; }),
                            .weight = matrix([](int64_t j, int64_t k) { return k - j; }),
                            .output = matrix([](int64_t /*i*/, int64_t /*j*/) { return 0; })};
    device.run(linear);
    const std::vector<float> output = device.read(linear.output);
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      const auto expected = static_cast<float>((i / kSide % 3 + 1) * (120 - 16 * (i % kSide)));
      if (output[i] == expected) continue;
      fail("{} gave {} instead of {}. `burnish train` will try plainer kernels; update the driver and libraries, or {}",
           backend.kernel_name(linear), output[i], expected, kReport);
    }
    return fmt::format("{} gave the known answer", backend.kernel_name(linear));
  }

  std::string ops() const {
    KernelFindings findings;
    try {
      ModelSpec high_rank = tiny_model(TinyFamily::Gemma3, compute_.dtype, true, 256);
      for (AdapterSpec& adapter : high_rank.adapters) adapter.rank = 64;
      high_rank.dora = true;
      ModelSpec no_dropout = with_tiny_tower(tiny_model(TinyFamily::Llama, compute_.dtype, false, 128));
      no_dropout.dropout = 0;
      for (AttentionSpec& attention : no_dropout.decoder.all<AttentionSpec>()) attention.key_heads = 2;
      no_dropout.trained = own_parameters(no_dropout.decoder);
      std::vector<ModelSpec> models = {tiny_model(TinyFamily::Llama, compute_.dtype, false, 64),
                                       no_dropout,
                                       high_rank,
                                       tiny_model(TinyFamily::GptOss, compute_.dtype, true, 64),
                                       tiny_model(TinyFamily::Qwen35, compute_.dtype, false),
                                       tiny_model(TinyFamily::Gemma4, compute_.dtype, false),
                                       tiny_model(TinyFamily::Gemma3, DType::F32, false, 32)};
      for (const ProductFormat format : {ProductFormat::Fp8, ProductFormat::Int8}) {
        const op::ByteProduct product{.left = {.format = format}};
        if (compute_.dtype != DType::BF16 || !compute_.backend->unsupported_reason(product).empty()) continue;
        models.push_back(tiny_model(TinyFamily::Llama, DType::BF16, format == ProductFormat::Int8, 64));
        models.back().products = format;
      }
      for (const ModelSpec& model : models)
        check_kernels(*compute_.backend, model,
                      {.eight_bit_state = !model.quantized.empty(),
                       .polora = model == high_rank,
                       .generators = model.dora ? 0 : 1},
                      findings);
    } catch (const Error& error) {
      findings.faults.emplace_back(error.what());
      fail("{}\nThis device cannot train. {} Also, {}", fmt::join(findings.faults, "\n"), other_devices(), kReport);
    }
    if (!findings.faults.empty())
      fail("{}\n`burnish train` makes the same switch by itself, and is slower for it; {}",
           fmt::join(findings.faults, "\n"), kReport);
    return fmt::format("{} ops agree with the reference, at head sizes 32 to 512", findings.ops.size());
  }

  std::string train(TinyFamily family, bool nf4) const {
    const Trial trial = run_trial(*compute_.backend, tiny_model(family, compute_.dtype, nf4), kTrialSteps);
    if (!trial.problem.empty()) fail("{}; {}", trial.problem, kReport);
    const std::unique_ptr<Backend> judge =
        compute_.is_host() ? std::make_unique<ReferenceBackend>() : load_backend(device_kind("cpu"), {.threads = 1});
    const double distance = loss_distance(trial, run_trial(*judge, tiny_model(family, DType::F32, nf4), kTrialSteps));
    const std::string text = fmt::format("the loss fell from {:.4f} to {:.4f}, within {:.1e} of the {} back end's",
                                         trial.losses.front(), trial.losses.back(), distance, judge->info().name);
    if (distance > (compute_.dtype == DType::F32 ? 1e-4 : 2e-2)) fail("{}, which is too far; {}", text, kReport);
    return text + "; every adapter tensor changed";
  }

 private:
  std::string other_devices() const {
    return config_.device == "cpu" ? "Build Burnish again." : "To check the CPU instead, add `--device cpu`.";
  }

  DeviceConfig config_;
  std::vector<const DeviceKind*> candidates_;
  const DeviceKind* kind_ = nullptr;
  Compute compute_;
};

}  // namespace

DoctorResult doctor(const DoctorOptions& options, const std::function<void(const DoctorResult::Check&)>& on_check) {
  if (options.device != "auto") device_kind(options.device);
  Examination examination(options);
  std::vector<std::pair<std::string, std::function<std::string()>>> checks = {
      {"build", describe_build},
      {"modules", [&] { return examination.modules(); }},
      {"device", [&] { return examination.device(); }},
      {"access", [&] { return examination.access(); }},
      {"product", [&] { return examination.product(); }},
      {"ops", [&] { return examination.ops(); }}};
  for (const bool nf4 : {false, true}) {
    for (const TinyFamily family : {TinyFamily::Llama, TinyFamily::Gemma3}) {
      if (options.skip_train) continue;
      checks.emplace_back(
          fmt::format("{} {}", nf4 ? "qlora" : "lora", family == TinyFamily::Llama ? "llama" : "gemma3"),
          [&examination, family, nf4] { return examination.train(family, nf4); });
    }
  }

  DoctorResult result;
  for (const auto& [name, run] : checks) {
    try {
      result.checks.push_back({name, true, without_home(run())});
    } catch (const Error& error) {
      result.checks.push_back({name, false, without_home(error.what())});
    }
    if (on_check) on_check(result.checks.back());
    if (!result.ok()) break;
  }
  return result;
}

std::string to_json(const DoctorResult& result) {
  Json::Array checks;
  for (const DoctorResult::Check& check : result.checks)
    checks.emplace_back(Json::Object{{"name", check.name}, {"ok", check.ok}, {"detail", check.detail}});
  return Json(Json::Object{{"ok", result.ok()}, {"checks", std::move(checks)}}).dump();
}

}  // namespace burnish
