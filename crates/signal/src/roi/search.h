// What RoiFinder and RoiRefiner share. A block has one channel, and regions are kept as one bit a
// sample.
//
// `measure_jitter` and `raise_jitter` come first. Each pass ends with `plant_seeds`, `grow_regions`
// for each channel of reach, and `widen_regions`.
#pragma once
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

struct Regions {
  In<float> residuals;
  // These two are absent if the residuals are in units of their noise.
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
  // The share of a run that must be seeds.
  float share;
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

// Writes the runs between `gaps` that hold a seed, and that `share` of seeds. No seed may lie in a
// gap.
DEVICE void fill_runs(const Marks& seeds, const Marks& gaps, float share, Out<u32> out) {
  if (share > 0) {
    for (int i = threadIdx.x; i < 32 * seeds.words; i += THREADS) {
      bool is_joined = false;
      if (i < seeds.len && !gaps.has(i)) {
        int start = gaps.before(i) + 1;
        int end = gaps.after(i);
        is_joined = seeds.count(end) - seeds.count(start) >= fmax(share * (end - start), 1.f);
      }
      u32 word = ballot(is_joined);
      if (lane_index() == 0) out[i / 32] = word;
    }
    return;
  }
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
  float noise = p.ratio.is_given() ? p.sigma_per_median * p.ratio[0] * p.jitter[blockIdx.x] : 1;
  if (noise < p.min_noise) noise = p.min_noise;

  gaps.mark([&](int i) { return !(residuals[i] > p.grow * noise); });
  seeds.mark([&](int i) { return residuals[i] > p.seed * noise && !gaps.has(i); });
  for (int w = threadIdx.x; w < gaps.words; w += THREADS) p.above[first_word + w] = ~gaps.bits[w];
  fill_runs(seeds, gaps, p.share, p.regions.from(first_word));
}

KERNEL(grow_regions, Regions, 4) {
  Shared shared;
  Marks gaps(shared, p.len);
  Marks seeds(shared, p.len);
  i64 first_word = (i64)blockIdx.x * gaps.words;
  gaps.mark_words([&](int w) { return ~p.above[first_word + w]; });
  seeds.mark_words([&](int w) { return nearby(p, w, 1) & ~gaps.bits[w]; });
  fill_runs(seeds, gaps, p.share, p.regions.from(first_word));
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
