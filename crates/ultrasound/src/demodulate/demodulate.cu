// Demodulate, as in filter.rs. A thread has one record, since the filter is recursive.
#include "gpu.h"

using Wide = Complex<double>;

struct Demodulate {
  // (record, sample), as short or float.
  In<char> rf;
  In<Wide> carrier;
  // Three sections of b0, b1, b2, a1 and a2.
  In<double> sections;
  // (sample and padding, record): the forward pass.
  Out<Complex<float>> forward;
  Out<Complex<float>> out;
  int is_int16;
  int records;
  int len;
  int pad;
  // The distance between the samples that are kept, and their number.
  int step;
  int kept;
};

// The low-pass, as if its input had always had the first value.
struct Filter {
  double c[3][5];
  // The two latest values before each section and after the last.
  Wide past[4][2];

  DEVICE Filter(In<double> sections, Wide first) {
#pragma unroll
    for (int i = 0; i < 15; i++) c[i / 5][i % 5] = sections[i];
#pragma unroll
    for (int i = 0; i < 8; i++) past[i / 2][i % 2] = first;
  }

  DEVICE Wide next(Wide x) {
#pragma unroll
    for (int s = 0; s < 3; s++) {
      auto part = [&](double x0, double x1, double x2, double y1, double y2) {
        double known = fma(-c[s][4], y2, fma(c[s][2], x2, c[s][1] * x1));
        return fma(c[s][0], x0, fma(-c[s][3], y1, known));
      };
      Wide y = {part(x.re, past[s][0].re, past[s][1].re, past[s + 1][0].re, past[s + 1][1].re),
                part(x.im, past[s][0].im, past[s][1].im, past[s + 1][0].im, past[s + 1][1].im)};
      past[s][1] = past[s][0];
      past[s][0] = x;
      x = y;
    }
    past[3][1] = past[3][0];
    past[3][0] = x;
    return x;
  }
};

KERNEL(demodulate, Demodulate, 4) {
  i64 record = thread_index();
  if (record >= p.records) return;
  auto mixed = [&](int i) {
    i64 at = record * p.len + i;
    double x = p.is_int16 ? widen(p.rf.as<const short>()[at]) : p.rf.as<const float>()[at];
    return Wide{p.carrier[i].re * x, p.carrier[i].im * x};
  };
  // Beyond its ends a record is its own odd reflection.
  auto extended = [&](int i) {
    int nearest = max(0, min(i, p.len - 1));
    Wide end = mixed(nearest);
    if (nearest == i) return end;
    Wide inner = mixed(2 * nearest - i);
    return Wide{2 * end.re - inner.re, 2 * end.im - inner.im};
  };

  Filter forwards(p.sections, extended(-p.pad));
  Wide y = {0, 0};
  for (int i = -p.pad; i < p.len + p.pad; i++) {
    y = forwards.next(extended(i));
    if (i >= 0) p.forward[(i64)i * p.records + record] = {(float)y.re, (float)y.im};
  }
  Filter backwards(p.sections, y);
  for (int i = p.len + p.pad - 1; i >= 0; i--) {
    Complex<float> x = p.forward[(i64)i * p.records + record];
    y = backwards.next({x.re, x.im});
    if (i < p.len && i % p.step == 0) p.out[record * p.kept + i / p.step] = {(float)y.re, (float)y.im};
  }
}
