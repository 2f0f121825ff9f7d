// The nested parts of a config that describe data.
#pragma once

#include <optional>
#include <vector>

#include "config/key_rules.h"
#include "data/options.h"
#include "text/tokenizer_files.h"
#include "train/preference_options.h"

namespace burnish {

/// The keys of an entry of `datasets`, whatever its `type`, and those of `special_tokens`.
std::vector<KeyFacts> dataset_key_facts();
std::vector<KeyFacts> special_token_facts();

/// The list `datasets` or `test_datasets`.
std::vector<DatasetOptions> read_datasets(const Setting& list, Method method);
std::vector<DatasetOptions> read_test_datasets(const Setting& list, Method method);

/// What `chat_template` and `chat_template_jinja` of a config or a data set select; nothing for the tokenizer's own.
std::optional<TemplateSource> read_chat_template(const Setting& mapping);

void read_special_tokens(const Setting& mapping, TokenizerOverrides& overrides);

ExcessLength read_excess_length(const Setting& setting);

}  // namespace burnish
