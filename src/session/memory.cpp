#include "session/memory.h"

#include <algorithm>
#include <utility>

#include "burnish/display.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "platform/system.h"
#include "weights/quantizer.h"

namespace burnish {
namespace {

constexpr double kShareOfGpu = 0.92;
constexpr double kShareOfHost = 0.8;
constexpr double kPinnedShareOfHost = 0.6;

/// The measured overhead varies a little between runs, and grows as libraries load their kernels. Rounding it up to
/// this grain and adding one more covers both.
constexpr int64_t kGpuGrain = int64_t{128} << 20;
constexpr int64_t kHostGrain = int64_t{32} << 20;

HostMemory share_of_host(const Compute& compute, const HostMemory& machine) {
  return {machine.total / compute.host_sharers, machine.available / compute.host_sharers};
}

int64_t bytes_taken(const Compute& compute) { return compute.is_host() ? resident_bytes() : compute.info.overhead; }

/// Changes the experts, or else all the other projections. False if they are in four bits already.
bool put_in_four_bits(ModelSpec& model, bool experts) {
  const auto is_meant = [&](const QuantizedSpec& spec) { return spec.site.is_of_experts() == experts; };
  if (std::ranges::any_of(model.quantized, [&](const auto& spec) { return is_meant(spec) && spec.format.bits == 4; }))
    return false;
  std::erase_if(model.quantized, is_meant);
  std::ranges::copy_if(all_projections_in(quantization_in(4), model.decoder, true), std::back_inserter(model.quantized),
                       is_meant);
  return true;
}

}  // namespace

MemoryBudget budget_of(const Compute& compute, int64_t limit, const HostMemory& machine) {
  const int64_t grain = compute.is_host() ? kHostGrain : kGpuGrain;
  const HostMemory host = share_of_host(compute, machine);
  const auto pinnable =
      std::min(static_cast<int64_t>(static_cast<double>(host.total) * kPinnedShareOfHost), host.available / 10 * 9);
  return {.limit = limit,
          .overhead = round_up(bytes_taken(compute), grain) + grain,
          .pinnable = compute.is_host() || compute.info.shares_host_memory ? 0 : pinnable};
}

MemoryBudget memory_budget(const Compute& compute, std::optional<int64_t> wanted, const Notify& notify,
                           const HostMemory& machine) {
  const bool is_host = compute.is_host();
  HostMemory memory =
      is_host ? share_of_host(compute, machine) : HostMemory{compute.info.total_memory, compute.info.free_memory};
  if (compute.info.shares_host_memory) {  // The GPU counts as free what the host's programs have taken.
    const HostMemory host = share_of_host(compute, machine);
    memory = {std::min(memory.total, static_cast<int64_t>(static_cast<double>(host.total) * kShareOfHost)),
              std::min(memory.available, host.available)};
  }
  const auto share = static_cast<int64_t>(static_cast<double>(memory.total) * (is_host ? kShareOfHost : kShareOfGpu));
  MemoryBudget budget = budget_of(compute, wanted.value_or(share), machine);
  if (const int64_t reachable = memory.available + bytes_taken(compute); reachable < budget.limit) {
    notify(fmt::format("only {} of memory is free, so the limit is that instead of {}", format_bytes(reachable),
                       format_bytes(budget.limit)));
    budget.limit = reachable;
  }
  return budget;
}

int64_t pinnable_part(Backend& backend, int64_t bytes) {
  constexpr int64_t kSpare = int64_t{32} << 20;  // For the buffers of downloads and collectives.
  for (; bytes > 0; bytes = bytes > kSpare ? bytes / 4 * 3 : 0) {
    try {
      backend.release_pinned(backend.allocate_pinned(bytes + kSpare));
      break;
    } catch (const Error&) {
      continue;
    }
  }
  return bytes;
}

bool keeps_masters(const Compute& compute, const ModelSpec& model, const Workload& workload, const MemoryBudget& budget,
                   std::optional<bool> wanted, const Notify& notify) {
  if (model.dtype != DType::BF16 || !model.adapters.empty()) {
    if (wanted == false) notify("`master_weights: false` has no effect beside an adapter, or in fp32");
    return true;
  }
  if (wanted) return *wanted;
  const MemoryLimits limits = budget.limits();
  const Plan sizes{
      .longest_sample = 4, .pass_tokens = 4, .head_rows = 1, .table_on_host = can_host_table(model, limits)};
  const Plan least = measure_plan(*compute.backend, model, workload, sizes);
  if (least.weight_bytes + least.trainable_bytes > limits.arena / 3 * 2) return false;
  return choose_plan(*compute.backend, model, workload, limits).fits;
}

std::string advice_to_fit(const Compute& compute, ModelSpec model, Workload workload, const MemoryBudget& budget,
                          const Plan& smallest) {
  constexpr int64_t kMebibyte = 1 << 20;
  constexpr int64_t kShortestSample = 128;
  constexpr int64_t kUsualImage = 1200;  // In tokens. Only a processor that keeps an image's own size makes more.
  std::string raise = fmt::format("set `memory_limit: {}MiB` if there is that much",
                                  ceil_div(smallest.arena_bytes() + budget.overhead, kMebibyte));
  if (const int64_t table = model.frozen_table_bytes(); table > 0 && budget.pinnable > 0 && !smallest.table_on_host)
    raise += fmt::format(", or free the host's memory, where {} of embeddings could lie", format_bytes(table));
  const auto fits = [&] { return choose_plan(*compute.backend, model, workload, budget.limits()).fits; };

  // Each change adds to those before it, and the ones that cost the least come first.
  std::string changes;
  if (workload.trains && !workload.eight_bit_state && !workload.polora) {
    workload.eight_bit_state = true;
    if (fits()) return raise + ", or `optimizer: adamw_8bit`";
    changes += "`optimizer: adamw_8bit` and ";
  }
  if (model.adapters.empty() && !model.trained.empty())
    return raise + ", or train less with `unfrozen_parameters` or `adapter: lora`";
  if (put_in_four_bits(model, false)) {
    if (fits()) return fmt::format("{}, or {}`load_in_4bit: true`", raise, changes);
    changes += "`load_in_4bit: true` and ";
  }
  if (model.decoder.has_experts() && !model.mxfp4 && put_in_four_bits(model, true)) {
    if (fits()) return fmt::format("{}, or {}`quantize_moe_experts: true`", raise, changes);
    changes += "`quantize_moe_experts: true` and ";
  }
  while (workload.largest_image > kUsualImage) {
    workload.longest_sample -= workload.largest_image / 2;
    workload.largest_image -= workload.largest_image / 2;
    if (fits()) {
      return fmt::format("{}, or {}an `image_size` that leaves an image {} tokens, with `sequence_len: {}`", raise,
                         changes, workload.largest_image, workload.longest_sample);
    }
  }
  while ((workload.longest_sample /= 2) >= std::max(kShortestSample, workload.largest_image + 1)) {
    if (fits()) return fmt::format("{}, or {}`sequence_len: {}`", raise, changes, workload.longest_sample);
  }
  return raise + ", or choose a smaller model";
}

Plan plan_that_fits(const Compute& compute, const ModelSpec& model, const Workload& workload,
                    const MemoryBudget& budget) {
  const Plan plan = choose_plan(*compute.backend, model, workload, budget.limits());
  if (plan.fits) return plan;
  refuse({ErrorCode::DoesNotFit},
         "{}: this run needs at least {} on {}, of which the weights take {}, but the limit is {}; {}",
         compute.config.limit_place, format_bytes(plan.arena_bytes() + budget.overhead), compute.description(),
         format_bytes(plan.weight_bytes), format_bytes(budget.limit),
         advice_to_fit(compute, model, workload, budget, plan));
}

std::string describe_recomputation(const Plan& plan, const ModelSpec& model) {
  const int64_t host_state = plan.state_on_host ? plan.state_bytes : 0;
  std::string rest = model.master_weights ? "" : "; bf16 weights with stochastic rounding";
  if (plan.state_on_host) rest += fmt::format("; the optimizer's state in {} of host memory", format_bytes(host_state));
  const int64_t host_table = plan.table_on_host ? model.frozen_table_bytes() : 0;
  if (plan.table_on_host) rest += fmt::format("; per-layer embeddings in {} of host memory", format_bytes(host_table));
  if (plan.recomputed == 0) return "no recomputation" + rest;
  std::string text = fmt::format("{} of {} blocks recomputed", plan.recomputed, model.decoder.block_count());
  if (plan.offloaded > 0) {
    text += fmt::format(", the inputs of {} offloaded to {} of host memory", plan.offloaded,
                        format_bytes(plan.host_bytes - host_state - host_table));
  }
  if (plan.mlp_rows > 0) text += fmt::format(", MLPs in tiles of {} tokens", plan.mlp_rows);
  return text + rest;
}

std::vector<PlanResult::Part> memory_parts(const Plan& plan, const ModelSpec& model, const Compute& compute,
                                           const MemoryBudget& budget) {
  const char* whole = model.master_weights ? "fp32 weights and optimizer" : "gradients and optimizer";
  std::vector<PlanResult::Part> parts = {
      {"weights", plan.weight_bytes},
      {model.adapters.empty() ? whole : "adapter and optimizer", plan.trainable_bytes},
      {"activations", plan.activation_bytes},
      {compute.is_host() ? "program" : "driver and libraries", budget.overhead - budget.teacher}};
  if (budget.teacher > 0) parts.push_back({"teacher", budget.teacher});
  return parts;
}

std::string describe_plan(const Plan& plan, const ModelSpec& model, const MemoryBudget& budget) {
  return fmt::format("Memory: {} of {}; passes of up to {} tokens, {}",
                     format_bytes(plan.arena_bytes() + budget.overhead), format_bytes(budget.limit), plan.pass_tokens,
                     describe_recomputation(plan, model));
}

}  // namespace burnish
