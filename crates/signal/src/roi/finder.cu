// RoiFinder, as in finder.rs. A block has one channel, and regions are kept as one bit a sample.
//
// `measure_jitter` and `raise_jitter` come first. A pass is then `find_residuals`, `find_ratio`,
// `plant_seeds`, `grow_regions` for each channel of reach, and `widen_regions`.
#include "baseline.h"

struct Noise {
  In<float> x;
  // Optional: the samples that hold no noise.
  In<u8> masked;
  // By channel.
  Out<float> jitter;
  Out<u8> has_masked;
  Out<float> ratios;
  // One number: the median of those.
  Out<float> ratio;
  // The regions so far; absent before the first pass.
  In<u32> regions;
  Out<float> residuals;
  int rows;
  int len;
  int window;
  // What one sample's distance from known ones adds to the baseline's variance.
  float rate;
};

// The key of a sample's value in a median of magnitudes.
DEVICE u32 magnitude_key(const Noise& p, int i, float value) {
  bool is_masked = p.masked.is_given() && p.masked[(i64)blockIdx.x * p.len + i];
  return is_masked ? Median::ABSENT : Median::key(fabs(value));
}

KERNEL(measure_jitter, Noise, 4) {
  Shared shared;
  Span<u32> keys = shared.take<u32>(p.len);
  Median median(shared);
  i64 start = (i64)blockIdx.x * p.len;
  for (int i = threadIdx.x; i < p.len; i += THREADS) {
    if (i + 1 < p.len) keys[i] = magnitude_key(p, i, p.x[start + i + 1] - p.x[start + i]);
    if (p.masked.is_given() && p.masked[start + i]) p.has_masked[blockIdx.x] = true;
  }
  float jitter = median.of(p.len - 1, [&](int i) { return keys[i]; });
  if (threadIdx.x == 0) p.jitter[blockIdx.x] = jitter;
}

// One block. A channel with masked samples gets at least the median jitter.
KERNEL(raise_jitter, Noise, 1) {
  Shared shared;
  auto key = [&](int row) {
    return isnan(p.jitter[row]) ? Median::ABSENT : Median::key(p.jitter[row]);
  };
  float usual = Median(shared).of(p.rows, key);
  for (int row = threadIdx.x; row < p.rows; row += THREADS) {
    if (p.has_masked[row]) p.jitter[row] = fmax(p.jitter[row], usual);
  }
}

// The spread of a bridged baseline over the noise's own.
DEVICE float uncertainty(const Marks& outside, int i, float rate) {
  int before = outside.before(i);
  int after = outside.after(i);
  float from_left = (before >= 0 ? 1.f : 0.f) / (float)(i - before);
  float from_right = (after < outside.len ? 1.f : 0.f) / (float)(after - i);
  return sqrt(1 + rate / fmax(from_left + from_right, 1 / (float)outside.len));
}

KERNEL(find_residuals, Noise, 4) {
  Shared shared;
  Baseline baseline(shared, p.len, p.window);
  Span<u32> keys = shared.take<u32>(p.len);
  Median median(shared);
  i64 start = (i64)blockIdx.x * p.len;
  i64 first_word = (i64)blockIdx.x * words_for(p.len);
  In<float> x = p.x.part(start, p.len);

  baseline.outside.mark_words(
      [&](int w) { return p.regions.is_given() ? ~p.regions[first_word + w] : ~0u; });
  baseline.total(x);
  for (int i = threadIdx.x; i < p.len; i += THREADS) {
    float residual = baseline.outside.has(i)
                         ? x[i] - baseline.mean(i - p.window, i + p.window + 1)
                         : (x[i] - baseline.bridge(i)) / uncertainty(baseline.outside, i, p.rate);
    p.residuals[start + i] = residual;
    keys[i] = magnitude_key(p, i, residual);
  }
  float typical = median.of(p.len, [&](int i) { return keys[i]; });
  if (threadIdx.x == 0) p.ratios[blockIdx.x] = typical / p.jitter[blockIdx.x];
}

// One block. A dead channel has no jitter, and so no say.
KERNEL(find_ratio, Noise, 1) {
  Shared shared;
  auto key = [&](int row) {
    return isfinite(p.ratios[row]) ? Median::key(p.ratios[row]) : Median::ABSENT;
  };
  float ratio = Median(shared).of(p.rows, key);
  if (threadIdx.x == 0) p.ratio[0] = ratio;
}

struct Regions {
  In<float> residuals;
  In<float> jitter;
  In<float> ratio;
  // The samples above the lower limit.
  Out<u32> above;
  In<u32> earlier;
  Out<u32> regions;
  // Optional: the same as bytes.
  Out<u8> mask;
  int rows;
  int len;
  float sigma_per_median;
  float min_noise;
  float seed;
  float grow;
  int margin;
  int channel_margin;
  int cyclic;
};

// The runs of `above` that hold a bit of `seeds`, within one word.
DEVICE u32 fill_word(u32 seeds, u32 above) {
  u32 upwards = above;
  u32 downwards = above;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    seeds |= (upwards & seeds << step) | (downwards & seeds >> step);
    upwards &= upwards << step;
    downwards &= downwards >> step;
  }
  return seeds;
}

// Writes the runs between `gaps` that hold a seed. No seed may lie in a gap.
DEVICE void fill_runs(const Marks& seeds, const Marks& gaps, Out<u32> out) {
  for (int w = threadIdx.x; w < seeds.words; w += THREADS) {
    u32 above = ~gaps.bits[w] & bits_within(w, seeds.len);
    u32 from_before = seeds.earlier[w] > gaps.earlier[w] ? 1u : 0u;
    u32 from_after = seeds.later[w] < gaps.later[w] ? 1u << 31 : 0u;
    out[w] = fill_word((seeds.bits[w] | from_before | from_after) & above, above);
  }
}

// One word of the earlier regions, joined over the channels up to `distance` from the block's.
DEVICE u32 nearby(const Regions& p, int w, int distance) {
  u32 word = 0;
  for (int step = -distance; step <= distance; step++) {
    int row = (int)blockIdx.x + step;
    if (p.cyclic) row = (row % p.rows + p.rows) % p.rows;
    if (0 <= row && row < p.rows) word |= p.earlier[(i64)row * words_for(p.len) + w];
  }
  return word;
}

KERNEL(plant_seeds, Regions, 4) {
  Shared shared;
  Marks gaps(shared, p.len);
  Marks seeds(shared, p.len);
  In<float> residuals = p.residuals.part((i64)blockIdx.x * p.len, p.len);
  i64 first_word = (i64)blockIdx.x * gaps.words;
  float noise = p.sigma_per_median * p.ratio[0] * p.jitter[blockIdx.x];
  if (noise < p.min_noise) noise = p.min_noise;

  gaps.mark([&](int i) { return !(residuals[i] > p.grow * noise); });
  seeds.mark([&](int i) { return residuals[i] > p.seed * noise && !gaps.has(i); });
  for (int w = threadIdx.x; w < gaps.words; w += THREADS) p.above[first_word + w] = ~gaps.bits[w];
  fill_runs(seeds, gaps, p.regions.from(first_word));
}

KERNEL(grow_regions, Regions, 4) {
  Shared shared;
  Marks gaps(shared, p.len);
  Marks seeds(shared, p.len);
  i64 first_word = (i64)blockIdx.x * gaps.words;
  gaps.mark_words([&](int w) { return ~p.above[first_word + w]; });
  seeds.mark_words([&](int w) { return nearby(p, w, 1) & ~gaps.bits[w]; });
  fill_runs(seeds, gaps, p.regions.from(first_word));
}

KERNEL(widen_regions, Regions, 4) {
  Shared shared;
  Marks narrow(shared, p.len);
  narrow.mark_words([&](int w) { return nearby(p, w, p.channel_margin); });
  for (int i = threadIdx.x; i < 32 * narrow.words; i += THREADS) {
    bool is_inside = false;
    if (i < p.len) {
      is_inside = narrow.before(i) >= max(i - p.margin, 0) ||
                  narrow.after(i) <= min(i + p.margin, p.len - 1);
      if (p.mask.is_given()) p.mask[(i64)blockIdx.x * p.len + i] = is_inside;
    }
    u32 word = ballot(is_inside);
    if (lane_index() == 0) p.regions[(i64)blockIdx.x * narrow.words + i / 32] = word;
  }
}
