// Rebaseliner. A block has one line, which it reads once and writes once. Real is float or double.
#include "lines.h"

struct Rebaseline {
  In<Real> x;
  Out<Real> y;
  int len;
  // The shortest run of zeros that separates regions.
  int gap;
  int shrink_size;
  int min_roi_size;
  int remove_small;
  int remove_negative;
};

KERNEL(rebaseline, Rebaseline, 4) {
  Shared shared;
  Span<Real> line = shared.take<Real>(p.len);
  Marks live(shared, p.len);
  Marks separators(shared, p.len);
  In<Real> x = p.x.part((i64)blockIdx.x * p.len, p.len);
  Out<Real> y = p.y.part((i64)blockIdx.x * p.len, p.len);

#pragma unroll 8
  for (int i = threadIdx.x; i < p.len; i += THREADS) line[i] = x[i];
  live.mark([&](int i) { return line[i] != 0; });
  separators.mark([&](int i) { return live.after(i) - live.before(i) > p.gap; });

  for (int i = threadIdx.x; i < p.len; i += THREADS) {
    int first = separators.before(i) + 1 + p.shrink_size;
    int last = separators.after(i) - 1 - p.shrink_size;
    Real value = line[i];
    if (first <= i && i <= last) {
      if (last - first >= p.min_roi_size) {
        Real slope = (line[last] - line[first]) / (Real)max(last - first, 1);
        value -= line[first] + slope * (Real)(i - first);
      } else if (p.remove_small) {
        value = 0;
      }
    }
    y[i] = p.remove_negative && value < 0 ? 0 : value;
  }
}
