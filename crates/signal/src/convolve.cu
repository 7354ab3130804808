// The work round KernelConvolve's FFTs, in float32. A block has one row of its output.
//
// Rows of spectra are as `Form::Spectra` describes: n numbers, the real parts first, over n.
#include "lines.h"

using Bin = Complex<float>;

// As in Rust.
struct Framing {
  int input;
  int lead;
  int padded;
  int roll;
  int output;
};

struct Convolve {
  // Samples, bins or rows of spectra, as each kernel says.
  In<char> from;
  Out<float> to;
  // The optional factors: by bin, by row, and by both.
  In<float> along;
  In<float> across;
  In<Bin> plane;
  // Whether the input has NaN, and whether the result is out of range.
  Out<int> faults;
  Framing rows;
  Framing ticks;
  int is_int16;
  int subtracts_median;
  float scale;
  float limit;
};

enum { HAS_NAN, OVERFLOWS };

DEVICE int bins_of(const Convolve& p) { return p.ticks.padded / 2 + 1; }

// The input's row, over the whole batch, for the block's padded row; -1 in the padding.
DEVICE i64 input_row(const Convolve& p) {
  int row = (int)(blockIdx.x % p.rows.padded) - p.rows.lead;
  if (row < 0 || row >= p.rows.input) return -1;
  return (i64)(blockIdx.x / p.rows.padded) * p.rows.input + row;
}

// The padded place that rolls to a place of the output; -1 beyond the padded length.
DEVICE int source(const Framing& framing, int place) {
  if (place >= framing.padded) return -1;
  return place - framing.roll + (place < framing.roll ? framing.padded : 0);
}

// The padded row, over the whole batch, for the block's row of the output; or -1.
DEVICE i64 source_row(const Convolve& p) {
  int row = source(p.rows, blockIdx.x % p.rows.output);
  return row < 0 ? -1 : (i64)(blockIdx.x / p.rows.output) * p.rows.padded + row;
}

// From the input's samples to padded ones, less each row's median if that is wanted.
KERNEL(pad_rows, Convolve, 4) {
  i64 row = input_row(p);
  int len = row < 0 ? 0 : p.ticks.input;
  auto sample = [&](int i) {
    i64 at = row * len + i;
    return p.is_int16 ? (float)p.from.as<const short>()[at] : p.from.as<const float>()[at];
  };
  float level = 0;
  if (p.subtracts_median && len > 0) {
    Shared shared;
    Span<u32> keys = shared.take<u32>(len);
    for (int i = threadIdx.x; i < len; i += THREADS) keys[i] = Median::key(sample(i));
    level = Median(shared).of(len, [&](int i) { return keys[i]; });
  }
  Out<float> padded = p.to.part((i64)blockIdx.x * p.ticks.padded, p.ticks.padded);
#pragma unroll 4
  for (int place = threadIdx.x; place < p.ticks.padded; place += THREADS) {
    int i = place - p.ticks.lead;
    bool is_inside = 0 <= i && i < len;
    float value = is_inside ? sample(i) : 0;
    if (isnan(value)) p.faults[HAS_NAN] = true;
    padded[place] = is_inside ? value - level : 0;
  }
}

DEVICE void store_filtered(const Convolve& p, int bin, Bin value) {
  int row = blockIdx.x % p.rows.padded;
  float gain = p.scale;
  if (p.along.is_given()) gain *= p.along[bin];
  if (p.across.is_given()) gain *= p.across[row];
  value = {gain * value.re, gain * value.im};
  if (p.plane.is_given()) value = value * p.plane[(i64)row * bins_of(p) + bin];
  p.to.as<Bin>()[(i64)blockIdx.x * bins_of(p) + bin] = value;
}

// Multiplies the bins in `to` by all factors.
KERNEL(filter_bins, Convolve, 4) {
  for (int bin = threadIdx.x; bin < bins_of(p); bin += THREADS) {
    store_filtered(p, bin, p.to.as<Bin>()[(i64)blockIdx.x * bins_of(p) + bin]);
  }
}

// From rows of spectra to padded rows of bins, multiplied by all factors.
KERNEL(filter_spectra, Convolve, 4) {
  i64 row = input_row(p);
  int len = p.ticks.padded;
  for (int bin = threadIdx.x; bin < bins_of(p); bin += THREADS) {
    Bin value = {0, 0};
    if (row >= 0) {
      In<float> spectrum = p.from.as<const float>().part(row * len, len);
      int imaginary = bins_of(p) + bin - 1;
      value = {spectrum[bin], bin > 0 && imaginary < len ? spectrum[imaginary] : 0};
    }
    store_filtered(p, bin, value);
  }
}

// From padded samples to the output: rolls and crops.
KERNEL(crop_samples, Convolve, 4) {
  i64 row = source_row(p);
#pragma unroll 4
  for (int place = threadIdx.x; place < p.ticks.output; place += THREADS) {
    int i = source(p.ticks, place);
    float value = row < 0 || i < 0 ? 0 : p.from.as<const float>()[row * p.ticks.padded + i];
    if (!(fabs(value) <= p.limit)) p.faults[OVERFLOWS] = true;
    p.to[(i64)blockIdx.x * p.ticks.output + place] = value;
  }
}

// From padded rows of bins to the output's rows of spectra.
KERNEL(crop_spectra, Convolve, 4) {
  i64 row = source_row(p);
  int len = p.ticks.padded;
  Out<float> spectrum = p.to.part((i64)blockIdx.x * len, len);
  for (int bin = threadIdx.x; bin < bins_of(p); bin += THREADS) {
    Bin value = row < 0 ? Bin{0, 0} : p.from.as<const Bin>()[row * bins_of(p) + bin];
    // A sample is a sum of `len` bins.
    if (!(fabs(value.re) + fabs(value.im) <= p.limit / len)) p.faults[OVERFLOWS] = true;
    int imaginary = bins_of(p) + bin - 1;
    spectrum[bin] = value.re;
    if (bin > 0 && imaginary < len) spectrum[imaginary] = value.im;
  }
}
