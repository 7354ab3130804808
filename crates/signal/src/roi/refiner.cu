// RoiRefiner, as in significance.rs.
//
// `prepare` and `find_deviations` come first. A pass begins with `subtract_baseline`,
// `find_deviations` and `weigh`.
#include "search.h"

// As in `Refinement`. The lags are the powers of two.
constexpr int SIDE = 3;
constexpr int TICK_STEP = 4;
constexpr int LAGS = 9;
constexpr float CONFIRMED = 0.25f;
// The measures of a pass's noise, which follow those of the lags.
constexpr int MIDDLE = LAGS;
constexpr int ENDS = LAGS + 1;

struct Refine {
  In<float> x;
  // Optional: the samples that hold no noise.
  In<u8> masked;
  In<float> jitter;
  In<u8> first_regions;
  // (image, channel, tick)
  In<u8> views;
  // As bits: the regions so far, and where the views agree with a channel or a neighbour.
  Out<u32> regions;
  Out<u32> agreement;
  Out<u8> is_spoilt;
  // (measure, measured channel, column): the keys of the magnitudes that noise is measured on.
  Out<u32> keys;
  // By measure.
  Out<float> deviations;
  Out<float> residuals;
  int rows;
  int len;
  int images;
  int cyclic;
  // The distance between measured channels, and the keys of each.
  int row_step;
  int columns;
  // The measure of block 0 of `find_deviations`.
  int first_measure;
  int window;
  int agreement_window;
  int max_depth;
  float min_jitter;
  float sigma_per_median;
  float bonus;
  float jump;
};

DEVICE int keys_per_row(const Refine& p, int measure) { return measure == ENDS ? 2 : p.columns; }

DEVICE int measured_rows(const Refine& p) { return (p.rows + p.row_step - 1) / p.row_step; }

// The block's channel.
struct Channel {
  const Refine& p;
  i64 start;
  i64 first_word;
  In<float> x;
  float jitter;

  DEVICE explicit Channel(const Refine& p)
      : p(p),
        start((i64)blockIdx.x * p.len),
        first_word((i64)blockIdx.x * words_for(p.len)),
        x(p.x.part(start, p.len)),
        jitter(fmax(p.jitter[blockIdx.x], p.min_jitter)) {}

  DEVICE bool is_live(int i) const { return !p.masked.is_given() || !p.masked[start + i]; }

  // If the channel is measured, stores `value_at` each column. One that is not finite is left out.
  template <class Value>
  DEVICE void measure(int which, Value value_at) const {
    if (blockIdx.x % p.row_step != 0) return;
    int count = keys_per_row(p, which);
    i64 first = (i64)which * measured_rows(p) * p.columns + blockIdx.x / p.row_step * count;
    for (int column = threadIdx.x; column < count; column += THREADS) {
      float value = value_at(column);
      p.keys[first + column] = isfinite(value) ? Median::key(fabs(value)) : Median::ABSENT;
    }
  }
};

// The region that a sample lies in, and the levels on its two sides.
struct Bridge {
  int before, after;
  float left, right;

  DEVICE Bridge(In<float> x, const Marks& outside, int i)
      : before(outside.before(i)), after(outside.after(i)) {
    auto mean = [&](int first) {
      double sum = 0;
      int count = 0;
      for (int k = max(first, 0); k < min(first + SIDE, outside.len); k++) {
        if (outside.has(k)) sum += x[k], count++;
      }
      return (float)sum / (float)count;
    };
    left = before >= 0 ? mean(before + 1 - SIDE) : 0;
    right = after < outside.len ? mean(after) : left;
    if (before < 0) left = right;
  }

  DEVICE float at(int i) const {
    return left + (right - left) / (float)(after - before) * (float)(i - before);
  }

  DEVICE int depth(int i, int len) const {
    float early = i - before + (before < 0 ? len / 4 : 0);
    float late = after - i + (after == len ? len / 4 : 0);
    return min((int)sqrt(early * late), len);
  }
};

KERNEL(prepare, Refine, 4) {
  Channel channel(p);
  for (int i = threadIdx.x; i < 32 * words_for(p.len); i += THREADS) {
    bool agrees = false;
    for (int step = -1; step <= 1 && i < p.len; step++) {
      int row = p.cyclic ? (blockIdx.x + p.rows + step) % p.rows : blockIdx.x + step;
      for (int image = 0; image < p.images && 0 <= row && row < p.rows; image++) {
        agrees |= p.views[((i64)image * p.rows + row) * p.len + i];
      }
    }
    if (i < p.len && !isfinite(channel.x[i])) p.is_spoilt[0] = true;
    u32 agreeing = ballot(agrees);
    u32 inside = ballot(i < p.len && p.first_regions[channel.start + i]);
    if (lane_index() != 0) continue;
    p.agreement[channel.first_word + i / 32] = agreeing;
    p.regions[channel.first_word + i / 32] = inside;
  }
  for (int which = 0; which < LAGS; which++) {
    int lag = 1 << which;
    channel.measure(which, [&](int column) {
      int i = lag + TICK_STEP * column;
      bool counts = i + lag < p.len && channel.is_live(i - lag) && channel.is_live(i) &&
                    channel.is_live(i + lag);
      if (!counts) return not_a_number();
      return (channel.x[i] - 0.5f * (channel.x[i - lag] + channel.x[i + lag])) / channel.jitter;
    });
  }
}

// A block has one measure.
KERNEL(find_deviations, Refine, 1) {
  Shared shared;
  int which = p.first_measure + blockIdx.x;
  Out<u32> keys = p.keys.from((i64)which * measured_rows(p) * p.columns);
  int count = measured_rows(p) * keys_per_row(p, which);
  float median = Median(shared).of(count, [&](int i) { return keys[i]; });
  if (threadIdx.x == 0) p.deviations[which] = fmax(p.sigma_per_median * median, 0.f);
}

// The mean over a window of what `total` adds up between two places.
template <class Total>
DEVICE float window_mean(int i, int half, int len, Total total) {
  int first = max(i - half, 0);
  int end = min(i + half + 1, len);
  return (float)total(first, end) * (1 / (float)(end - first));
}

KERNEL(subtract_baseline, Refine, 4) {
  Shared shared;
  Channel channel(p);
  Marks outside(shared, p.len);
  Baseline whole(shared, p.len, p.window);
  Out<float> residuals = p.residuals.part(channel.start, p.len);
  outside.mark_words([&](int w) { return ~p.regions[channel.first_word + w]; });
  for (int i = threadIdx.x; i < p.len; i += THREADS) {
    residuals[i] = outside.has(i) ? channel.x[i] : Bridge(channel.x, outside, i).at(i);
  }
  whole.outside.mark_words([](int) { return ~0u; });
  whole.total(residuals.as<const float>());

  auto total = [&](int first, int end) { return whole.sums[end] - whole.sums[first]; };
  auto residual = [&](int i) {
    return (channel.x[i] - window_mean(i, p.window, p.len, total)) / channel.jitter;
  };
  for (int i = threadIdx.x; i < p.len; i += THREADS) residuals[i] = residual(i);
  auto if_live = [&](int i) {
    return i < p.len && channel.is_live(i) ? residual(i) : not_a_number();
  };
  channel.measure(MIDDLE, [&](int column) { return if_live(TICK_STEP * column); });
  channel.measure(ENDS, [&](int column) { return if_live(column * (p.len - 1)); });
}

// A longer bridge is never surer.
DEVICE float bridge_error(const Refine& p, int depth) {
  int below = min(31 - __clz(max(depth, 1)), LAGS - 2);
  float low = 0;
  for (int which = 0; which <= below; which++) low = fmax(low, p.deviations[which]);
  float weight = fmin(fmax((float)(depth - (1 << below)) / (1 << below), 0.f), 1.f);
  return low + weight * (fmax(low, p.deviations[below + 1]) - low);
}

// Turns the residuals into their significance.
KERNEL(weigh, Refine, 4) {
  Shared shared;
  Channel channel(p);
  Marks outside(shared, p.len);
  Marks agreement(shared, p.len);
  outside.mark_words([&](int w) { return ~p.regions[channel.first_word + w]; });
  agreement.mark_words([&](int w) { return p.agreement[channel.first_word + w]; });
  auto agreeing = [&](int first, int end) { return agreement.count(end) - agreement.count(first); };
  float middle = fmax(p.deviations[MIDDLE], 1.f);
  float excess = fmax(p.deviations[ENDS] - middle, 0.f);

  for (int i = threadIdx.x; i < p.len; i += THREADS) {
    float nearness = fmax(1 - (float)min(i, p.len - 1 - i) / min(p.window, p.len / 2), 0.f);
    float noise = middle + excess * (nearness * nearness);
    float share = window_mean(i, p.agreement_window, p.len, agreeing);
    float value = p.residuals[channel.start + i] * (1 + p.bonus * share * share) / noise;
    if (!outside.has(i)) {
      Bridge bridge(channel.x, outside, i);
      int depth = bridge.depth(i, p.len);
      float error = fmax(bridge_error(p, depth), noise);
      float jumped = fmax(fabs(bridge.right - bridge.left) / channel.jitter - p.jump * error, 0.f);
      value *= noise / sqrt(error * error + jumped * jumped);
      bool is_deep = depth > p.max_depth;
      if (is_deep && window_mean(i, p.max_depth, p.len, agreeing) < CONFIRMED) value = 0;
    }
    p.residuals[channel.start + i] = value;
  }
}
