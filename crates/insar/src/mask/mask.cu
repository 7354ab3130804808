// InsarMask, with the rules of rounding.rs. Offset is float or double.
//
// A block has a piece of one row, and a thread has PIXELS of its pixels.
#include "gpu.h"

struct alignas(8) Bounds {
  int start, end;
};

struct Image {
  // (sub-swath, line)
  In<Bounds> tables;
  int swaths;
  int lines;
  int samples;
};

struct Mask {
  In<Offset> azimuth_offsets;
  In<Offset> range_offsets;
  // Both optional. The reference's are at the mask's pixels, and the secondary's on some lines.
  In<u8> reference_exceptions;
  In<u8> secondary_exceptions;
  // For each line from `first_line` on, its row in the secondary's exceptions, or -1.
  In<int> slots;
  // The reference's index of each row and column.
  In<double> rows;
  In<double> columns;
  Out<u32> mask;
  Image reference;
  Image secondary;
  int first_line;
  int slot_count;
  int width;
};

// NaN is outside.
DEVICE bool is_inside(const Image& image, double line, double sample) {
  return line >= 0 && line < image.lines && sample >= 0 && sample < image.samples;
}

// The number of the first sub-swath that holds a pixel, or 0.
DEVICE u32 swath_of(const Image& image, double line, double sample) {
  if (!is_inside(image, line, sample)) return 0;
  for (int swath = 0; swath < image.swaths; swath++) {
    Bounds bounds = image.tables[(i64)swath * image.lines + (int)line];
    if (bounds.start <= (int)sample && (int)sample < bounds.end) return swath + 1;
  }
  return 0;
}

DEVICE u32 secondary_exceptions(const Mask& p, double line, double sample) {
  if (!p.secondary_exceptions.is_given() || !is_inside(p.secondary, line, sample)) return 0;
  int index = (int)line - p.first_line;
  int slot = 0 <= index && index < p.slot_count ? p.slots[index] : -1;
  return slot < 0 ? 0 : p.secondary_exceptions[(i64)slot * p.secondary.samples + (int)sample];
}

KERNEL(make_mask, Mask, 4) {
  int pieces = (p.width + THREADS * PIXELS - 1) / (THREADS * PIXELS);
  int row = blockIdx.x / pieces;
  int first = blockIdx.x % pieces * THREADS * PIXELS + threadIdx.x;
  i64 start = (i64)row * p.width;

  // All loads of offsets come first, so that they are under way together.
  Offset down[PIXELS], across[PIXELS];
#pragma unroll
  for (int k = 0; k < PIXELS; k++) {
    int column = min(first + k * THREADS, p.width - 1);
    down[k] = p.azimuth_offsets[start + column];
    across[k] = p.range_offsets[start + column];
  }

  double u = p.rows[row];
#pragma unroll
  for (int k = 0; k < PIXELS; k++) {
    int column = first + k * THREADS;
    if (column >= p.width) break;
    double v = p.columns[column];
    u32 value = 0;
    if (is_inside(p.reference, u, v)) {
      double line = trunc(floor(u) + down[k] + 0.5);
      double sample = trunc(floor(v) + across[k] + 0.5);
      value = 10 * swath_of(p.reference, u, v) + swath_of(p.secondary, line, sample);
      value |= secondary_exceptions(p, rint(u + down[k]), rint(v + across[k])) << 8;
      if (p.reference_exceptions.is_given()) value |= p.reference_exceptions[start + column] << 16;
    }
    p.mask[start + column] = value;
  }
}
