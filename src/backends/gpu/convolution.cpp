// A thread takes a chunk of channels through a span of one sample, with the last rows of u in its registers. Fewer taps
// than the most are filled up with zeros at the front.
#include <algorithm>

#include "backends/gpu/glu.h"
#include "backends/gpu/spans.h"

namespace burnish::gpu {
namespace {

constexpr int kTaps = op::kMaxTaps;
constexpr int kConvolvedSpan = 64;
constexpr int kConvolvingThreads = 128;

/// a * b + c
BURNISH_DEVICE Chunk chunk_product(const Chunk& a, const Chunk& b, Chunk c = {}) {
  BURNISH_UNROLL
  for (int i = 0; i < kChunk; ++i) c[i] = fmaf(a[i], b[i], c[i]);
  return c;
}

/// Calls use(position, load(position)) from `first` to `end`, with so many loads ahead of the use.
template <int Ahead, typename Load, typename Use>
BURNISH_DEVICE void read_ahead(int first, int end, Load load, Use use) {
  decltype(load(0)) queue[Ahead];
  BURNISH_UNROLL
  for (int i = 0; i < Ahead; ++i) queue[i] = load(least(first + i, end - 1));
  BURNISH_UNROLL_BY(1)
  for (; first < end; first += Ahead) {
    BURNISH_UNROLL
    for (int i = 0; i < Ahead; ++i) {
      if (first + i >= end) return;
      const auto loaded = queue[i];
      queue[i] = load(least(first + i + Ahead, end - 1));
      use(first + i, loaded);
    }
  }
}

/// A thread's channels, and where it stands in its sample.
template <typename T, bool Gated>
struct Convolver {
  static constexpr int kAhead = std::is_same_v<T, float> ? 1 : (Gated ? 2 : 4);

  struct Inputs {
    Stored<T> input, input_gate, output_gate;

    BURNISH_DEVICE Chunk u() const {
      return Gated ? chunk_product(input.values(), input_gate.values()) : input.values();
    }
  };

  const op::Convolve& op;
  int column;
  Span span{};
  Chunk taps[kTaps] = {};
  Chunk window[kTaps] = {};  ///< u, up to the newest position.

  BURNISH_DEVICE Convolver(const op::Convolve& convolve, int row_blocks)
      : op(convolve), column((block_index() % row_blocks * kConvolvingThreads + thread_index()) * kChunk) {
    if (is_outside()) return;
    if (op.weight.columns == 2) load_taps<2>();
    if (op.weight.columns == 3) load_taps<3>();
    if (op.weight.columns == 4) load_taps<4>();
  }

  template <int Count>
  BURNISH_DEVICE void load_taps() {
    BURNISH_UNROLL
    for (int part = 0; part < Count; ++part) {
      const Chunk weights = load_chunk(at<float>(op.weight, column, part * kChunk));
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i)
        taps[kTaps - Count + (part * kChunk + i) % Count][(part * kChunk + i) / Count] = weights[i];
    }
  }

  BURNISH_DEVICE bool is_outside() const { return column >= op.input.columns; }
  BURNISH_DEVICE int end() const { return least(span.first + kConvolvedSpan, span.length); }
  BURNISH_DEVICE int unused_taps() const { return kTaps - static_cast<int>(op.weight.columns); }

  BURNISH_DEVICE Stored<T> read(const Tensor& matrix, int position) const {
    return Stored<T>::at(matrix, span.sample_start + position, column);
  }
  BURNISH_DEVICE void write(const Chunk& values, const Tensor& matrix, int position) const {
    store_chunk(values, at<T>(matrix, span.sample_start + position, column));
  }
  BURNISH_DEVICE Inputs inputs(int position) const {
    if (!Gated) return {read(op.input, position)};
    return {read(op.input, position), read(op.input_gate, position), read(op.output_gate, position)};
  }

  /// Where u waits between passes, for a position from -1 down to 1 - taps.
  BURNISH_DEVICE float* carried(int position) const {
    const int64_t row = op.weight.columns - 1 + position;
    return at<float>(op.carry.states, *at<int32_t>(op.carry.slots, 0, span.sample), row * op.input.columns + column);
  }

  /// Fills the window with what comes before the position.
  BURNISH_DEVICE void look_back(int from, Chunk (&rows)[kTaps]) const {
    const bool goes_on = op.carry.states.data != nullptr && *at<int32_t>(op.carry.earlier, 0, span.sample) > 0;
    BURNISH_UNROLL
    for (int j = 1; j < kTaps; ++j) {
      const int position = from - kTaps + j;
      rows[j] = {};
      if (j > unused_taps() && position >= 0) rows[j] = inputs(position).u();
      if (j > unused_taps() && position < 0 && goes_on) rows[j] = load_chunk(carried(position));
    }
  }

  /// False if the slot is empty.
  BURNISH_DEVICE bool start(int slot) {
    span = span_in_slot(op.offsets, slot, kConvolvedSpan);
    if (span.first >= span.length) return false;
    look_back(span.first, window);
    return true;
  }

  /// Moves the window on, and returns the convolution.
  BURNISH_DEVICE Chunk advance(const Inputs& next) {
    Chunk sum{};
    BURNISH_UNROLL
    for (int j = 0; j < kTaps; ++j) {
      window[j] = j + 1 < kTaps ? window[(j + 1) % kTaps] : next.u();
      sum = chunk_product(taps[j], window[j], sum);
    }
    return sum;
  }
};

template <typename T, bool Gated>
struct ConvolveKernel {
  static constexpr int kMaxThreads = kConvolvingThreads;
  using Own = Convolver<T, Gated>;
  op::Convolve op;
  int row_blocks;

  BURNISH_DEVICE void operator()() const {
    Own own(op, row_blocks);
    if (own.is_outside() || !own.start(block_index() / row_blocks)) return;
    // Only a sample's first span reads the state, so that one also replaces it.
    if (op.carry.states.data != nullptr && own.span.first == 0) {
      Chunk last[kTaps];
      own.look_back(own.span.length, last);
      BURNISH_UNROLL
      for (int j = 1; j < kTaps; ++j) {
        if (j > own.unused_taps()) store_chunk(last[j], own.carried(j - kTaps));
      }
    }
    constexpr SigmoidGate kSilu{1, 0};
    read_ahead<Own::kAhead>(
        own.span.first, own.end(), [&](int position) { return own.inputs(position); },
        [&](int position, const typename Own::Inputs& inputs) {
          Chunk c = own.advance(inputs);
          const Chunk gate = inputs.output_gate.values();
          BURNISH_UNROLL
          for (int i = 0; i < kChunk; ++i) c[i] *= Gated ? gate[i] : kSilu.sigmoid(c[i]);
          own.write(c, op.output, position);
        });
  }
};

/// The gradient of u at a position needs those of c at the next three, so a thread goes that far beyond its span. If
/// the weight is trained, a thread takes several spans, and leaves its sums in a row of `d_weights`.
template <typename T, bool Gated, bool MayTrain>
struct ConvolveBackwardKernel {
  static constexpr int kResident = MayTrain ? 2 : 3;
  static constexpr int kMaxThreads = kConvolvingThreads;
  static constexpr int kLag = kTaps - 1;
  using Own = Convolver<T, Gated>;
  op::ConvolveBackward op;
  int row_blocks;
  int slots;
  Tensor d_weights;  ///< fp32 [rows of blocks, kTaps * channels], or absent

  struct Loaded {
    typename Own::Inputs inputs;
    Stored<T> d_output;
  };

  BURNISH_DEVICE bool trains() const { return MayTrain && d_weights.data != nullptr; }

  BURNISH_DEVICE void write_input_gradients(const Own& own, const Chunk& d_u, int position) const {
    if (!Gated) return own.write(d_u, op.d_input, position);
    const typename Own::Inputs inputs = own.inputs(position);
    own.write(chunk_product(d_u, inputs.input_gate.values()), op.d_input, position);
    own.write(chunk_product(d_u, inputs.input.values()), op.d_input_gate, position);
  }

  BURNISH_DEVICE void take_span(Own& own, Chunk (&d_taps)[kTaps]) const {
    constexpr SigmoidGate kSilu{1, 0};
    Chunk d_window[kTaps] = {};  // The last row stays zero.
    const auto load = [&](int position) {
      if (position >= own.span.length) return Loaded{};
      return Loaded{own.inputs(position), own.read(op.d_output, position)};
    };
    read_ahead<Own::kAhead>(own.span.first, own.end() + kLag, load, [&](int position, const Loaded& loaded) {
      const Chunk c = own.advance(loaded.inputs);
      const Chunk gate = loaded.inputs.output_gate.values();
      Chunk d = loaded.d_output.values();
      if (Gated && position < own.end()) own.write(chunk_product(d, c), op.d_output_gate, position);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) d[i] *= Gated ? gate[i] : kSilu.slope(c[i], kSilu.sigmoid(c[i]));
      if (trains() && position < own.end()) {
        BURNISH_UNROLL
        for (int j = 0; j < kTaps; ++j) d_taps[j] = chunk_product(d, own.window[j], d_taps[j]);
      }
      const Chunk d_u = chunk_product(d, own.taps[0], d_window[0]);
      BURNISH_UNROLL
      for (int j = 0; j < kLag; ++j) d_window[j] = chunk_product(d, own.taps[j + 1], d_window[j + 1]);
      if (position - kLag >= own.span.first) write_input_gradients(own, d_u, position - kLag);
    });
  }

  BURNISH_DEVICE void operator()() const {
    Own own(op.forward, row_blocks);
    if (own.is_outside()) return;
    const int row = block_index() / row_blocks;
    Chunk d_taps[kTaps] = {};
    for (int slot = row; slot < slots; slot += block_count() / row_blocks) {
      if (own.start(slot)) take_span(own, d_taps);
    }
    if (!trains()) return;
    BURNISH_UNROLL
    for (int j = 0; j < kTaps; ++j)
      store_chunk(d_taps[j], at<float>(d_weights, row, j * op.d_input.columns + own.column));
  }
};

/// One thread for each weight.
struct TapSumKernel {
  static constexpr int kMaxThreads = 128;
  Tensor d_weights;
  float* total;
  int channels;
  int taps;

  BURNISH_DEVICE void operator()() const {
    const auto index = static_cast<int>(global_thread_index());
    if (index >= channels * taps) return;
    float sum = 0;
    BURNISH_UNROLL_BY(8)
    for (int row = 0; row < d_weights.rows; ++row) sum += *at<float>(d_weights, row, (kTaps - taps) * channels + index);
    total[index % channels * taps + index / channels] += sum;
  }
};

/// Calls action<T, Gated>(the blocks that share a row).
template <typename Action>
void with_form(const op::Convolve& op, Action action) {
  const auto row_blocks = static_cast<int>(ceil_div(op.input.columns, kChunk * kConvolvingThreads));
  with_type(op.input.dtype, [&]<typename T>(T) {
    if (op.input_gate) return action.template operator()<T, true>(row_blocks);
    action.template operator()<T, false>(row_blocks);
  });
}

int64_t tap_sum_rows(const op::ConvolveBackward& op) {
  return op.d_weight ? std::min<int64_t>(ceil_div(op.d_input.rows, kConvolvedSpan), 128) : 0;
}

}  // namespace

void run(const Call& call, const op::Convolve& op) {
  const int64_t slots = slot_count(op.input.rows, op.offsets, kConvolvedSpan);
  with_form(op, [&]<typename T, bool Gated>(int row_blocks) {
    launch(call.stream(), {slots * row_blocks, kConvolvingThreads}, ConvolveKernel<T, Gated>{op, row_blocks});
  });
}

int64_t convolve_workspace(const op::ConvolveBackward& op) {
  return tap_sum_rows(op) * kTaps * op.d_input.columns * size_of(DType::F32);
}

void run(const Call& call, const op::ConvolveBackward& op) {
  const auto slots = static_cast<int>(slot_count(op.d_input.rows, op.forward.offsets, kConvolvedSpan));
  const int64_t width = kTaps * op.d_input.columns;
  const Tensor d_weights = op.d_weight ? Tensor{call.workspace, DType::F32, tap_sum_rows(op), width, width} : Tensor{};
  with_form(op.forward, [&]<typename T, bool Gated>(int row_blocks) {
    const LaunchShape shape{(d_weights ? d_weights.rows : slots) * row_blocks, kConvolvingThreads};
    if (d_weights)
      return launch(call.stream(), shape, ConvolveBackwardKernel<T, Gated, true>{op, row_blocks, slots, d_weights});
    // Only bf16 is worth a second kernel, which has no sums and so lets more blocks run at once.
    launch(call.stream(), shape, ConvolveBackwardKernel<T, Gated, std::is_same_v<T, float>>{op, row_blocks, slots});
  });
  launch_over(call.stream(), op.d_weight.size(),
              TapSumKernel{d_weights, op.d_weight.row<float>(), static_cast<int>(op.d_input.columns),
                           static_cast<int>(op.forward.taps())});
}

}  // namespace burnish::gpu
