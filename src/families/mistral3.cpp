// Mistral Small 3.1 and later, and Ministral 3 as it is published: a text model beside a Pixtral vision tower.
#include "families/family.h"

namespace burnish {
namespace {

constexpr std::string_view kMistral3TextModels[] = {"mistral", "ministral3"};

}  // namespace

extern const Family kMistral3{
    .model_type = "mistral3", .text_models = kMistral3TextModels, .always_claims_tied_head = true};

}  // namespace burnish
