// RoiFinder, as in finder.rs. A pass begins with `find_residuals` and `find_ratio`.
#include "search.h"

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
