// Where llama.cpp holds a module's values in another order or form than transformers does.
#pragma once

#include "weights/gguf/architecture.h"
#include "weights/gguf/rows.h"

namespace burnish::gguf {

/// For a tensor with a row, or an element, for each output of the module: its weight, its bias or an adapter's B.
Rows rows_by_output(const StoredTensor& stored, Site site, const Architecture& architecture,
                    const DecoderSpec& decoder);

/// Adds the order of the module's inputs, to its weight or to an adapter's A.
Rows with_inputs_in_order(Rows rows, Site site, const DecoderSpec& decoder);

/// A module's own weight or bias, with both of those and the values that llama.cpp wants.
Rows rows_of_parameter(const StoredTensor& stored, Site site, const Architecture& architecture,
                       const DecoderSpec& decoder);

/// llama.cpp multiplies the queries by the keys' half of `kv_b_proj`, and the result of attention by the values' half.
/// The first is [heads, rank, unrotated] and the second [heads, head size, rank].
Rows rows_of_latent_keys(const StoredTensor& key_up, const AttentionSpec& attention);
Rows rows_of_latent_values(const StoredTensor& key_up, const AttentionSpec& attention);

}  // namespace burnish::gguf
