#include "nn/router.h"

namespace burnish {

Router::Router(const BuildContext& context, const ExpertsSpec& spec, const Projection& projection)
    : chosen_(spec.chosen),
      norm_(context, {projection.site.layer, spec.router_norm}, projection.inputs),
      linear_(context, {&projection, 1}),
      expert_scales_(context.add_vector({projection.site.layer, spec.expert_scales}, spec.count)),
      route_{.among_chosen = spec.among_chosen,
             .scoring = spec.scoring,
             .logit_scale = spec.logit_scale,
             .scale = spec.weight_scale,
             .choice_bias = context.add_vector({projection.site.layer, spec.choice_bias}, spec.count).values,
             .expert_scales = expert_scales_.values} {}

op::Routing Router::push_routing(const Pass& pass) const {
  const int64_t tokens = pass.batch.tokens.columns;
  return {.experts = pass.push_contiguous(DType::I32, tokens, chosen_),
          .weights = pass.push_contiguous(DType::F32, tokens, chosen_),
          .rows = pass.push_contiguous(DType::I32, tokens, chosen_),
          .tokens = pass.push_contiguous(DType::I32, 1, tokens * chosen_),
          .offsets = pass.push_contiguous(DType::I32, 1, linear_.outputs() + 1)};
}

Router::Saved Router::forward(const Pass& pass, const Tensor& input) const {
  Saved saved{.input = input, .route = route_};
  saved.route.logits = pass.push(linear_.outputs());
  saved.route.routing = push_routing(pass);
  saved.linear = linear_.forward(pass, {norm_.apply(pass, input), pass.push(linear_.ranks())}, saved.route.logits);
  pass.device.run(saved.route);
  return saved;
}

void Router::backward(const Pass& pass, const Saved& saved, const Tensor& d_weights, const Tensor& d_input) const {
  Device& device = pass.device;
  const Arena::Scope scope(device.arena());
  const Tensor d_logits = pass.push(linear_.outputs());
  const Tensor d_scales = expert_scales_.gradient ? pass.push(linear_.outputs()) : Tensor{};
  device.run(op::RouteBackward{saved.route, d_weights, d_logits, d_scales});
  if (d_scales) device.run(op::SumRows{.values = d_scales, .total = expert_scales_.gradient});
  linear_.backward(pass, saved.linear, {d_logits, pass.push(linear_.ranks())}, d_input);
  if (norm_) norm_.backward(device, {.input = saved.input, .d_output = d_input, .d_input = d_input});
}

}  // namespace burnish
