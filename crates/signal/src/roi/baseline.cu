// RoiBaseline. A block has one channel.
#include "baseline.h"

struct CutOut {
  In<float> x;
  In<u8> mask;
  Out<float> y;
  int len;
  int window;
  int remove_negative;
};

KERNEL(cut_out, CutOut, 4) {
  Shared shared;
  Baseline baseline(shared, p.len, p.window);
  Span<int> is_spoilt = shared.take<int>(1);
  i64 start = (i64)blockIdx.x * p.len;
  In<float> x = p.x.part(start, p.len);

  if (threadIdx.x == 0) is_spoilt[0] = false;
  baseline.outside.mark([&](int i) { return !p.mask[start + i]; });
  for (int i = threadIdx.x; i < p.len; i += THREADS) {
    if (!isfinite(x[i])) is_spoilt[0] = true;
  }
  baseline.total(x);

  for (int i = threadIdx.x; i < p.len; i += THREADS) {
    float charge = 0;
    if (!baseline.outside.has(i)) {
      charge = is_spoilt[0] ? not_a_number() : x[i] - baseline.bridge(i);
    }
    p.y[start + i] = p.remove_negative && charge < 0 ? 0 : charge;
  }
}
