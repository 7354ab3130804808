// What the DAS kernels share. Real is float or double, and PARTS is 2 for complex data.
#pragma once
#include "gpu.h"

struct Das {
  // The samples, in the layout that each kernel describes.
  In<char> x;
  In<Real> srcpos;
  // Optional.
  In<Real> srcdir;
  In<Real> dstpos;
  // (term, target)
  In<Real> offsets;
  In<Real> weights;
  // Optional, likewise.
  In<i64> sparse_indices;
  // (frame, target, part); `previous` is optional.
  In<Real> previous;
  Out<Real> image;
  // The phase rotation, in turns a sample.
  double turns;
  // The share of each cone that is tapered.
  double taper;
  double alpha_re;
  double alpha_im;
  double beta_re;
  double beta_im;
  // The samples from one channel, and one event, to the next.
  i64 channel_step;
  i64 event_step;
  int first_frame;
  int frames;
  int channels;
  int events;
  int samples;
  int terms;
  int targets;
  // The length of a line of neighbouring targets.
  int width;
};

using Value = Complex<Real>;

struct Point {
  Real x, y, z;
};

DEVICE Point place_of(const Das& p, int target) {
  return {p.dstpos[3LL * target], p.dstpos[3LL * target + 1], p.dstpos[3LL * target + 2]};
}

// The distance from a channel to a target; NaN outside the channel's cone.
DEVICE Real distance(const Das& p, Point at, int channel) {
  In<Real> from = p.srcpos.from(3 * channel);
  Real x = at.x - from[0];
  Real y = at.y - from[1];
  Real z = at.z - from[2];
  Real square = x * x + y * y + z * z;
  Real r = sqrt(square < (Real)1e-7 ? (Real)1e-7 : square);
  if (!p.srcdir.is_given()) return r;
  In<Real> cone = p.srcdir.from(4 * channel);
  return x * cone[0] + y * cone[1] + z * cone[2] > r * cone[3] ? r : (Real)not_a_number();
}

// The weight of a Tukey window over the tangent of the angle from a channel's normal.
DEVICE Real taper(const Das& p, Point at, int channel) {
  if (p.taper == 0 || !p.srcdir.is_given()) return 1;
  In<Real> from = p.srcpos.from(3 * channel);
  In<Real> cone = p.srcdir.from(4 * channel);
  if (!(cone[3] > 0)) return 1;
  Real x = at.x - from[0];
  Real y = at.y - from[1];
  Real z = at.z - from[2];
  Real along = x * cone[0] + y * cone[1] + z * cone[2];
  Real across = fmax(x * x + y * y + z * z - along * along, (Real)0);
  Real reach = sqrt(across / (1 - cone[3] * cone[3])) * cone[3] / along;
  Real share = fmin(fmax((reach - 1) / (Real)p.taper + 1, (Real)0), (Real)1);
  Value unit;
  cos_sin(share / 2, unit.re, unit.im);
  return (1 + unit.re) / 2;
}

// Whether a term at this time has both its samples. NaN has not.
DEVICE bool is_recorded(const Das& p, Real time) { return time >= 0 && time < p.samples - 1; }

// `weight` times the phase rotation over a time.
DEVICE Value rotation(const Das& p, Real time, Real weight) {
  if (PARTS == 1) return {weight, 0};
  // Whole turns go before the product is rounded, and the rate keeps what Real cannot hold of it.
  Real rate = (Real)p.turns;
  Real turns = fma(time, rate, -rint(time * rate));
  Value unit;
  cos_sin(fma(time, (Real)(p.turns - rate), turns), unit.re, unit.im);
  return {weight * unit.re, weight * unit.im};
}

// The event of a term. A wrong index is an error later, and meanwhile must read nothing wild.
DEVICE int event_of(const Das& p, int term, int target) {
  if (!p.sparse_indices.is_given()) return term;
  i64 event = p.sparse_indices[(i64)term * p.targets + target];
  return 0 <= event && event < p.events ? (int)event : 0;
}

// Writes alpha * sum + beta * previous.
DEVICE void store(const Das& p, int frame, int target, Value sum) {
  if (frame >= p.frames) return;
  i64 at = (i64)frame * p.targets + target;
  if (PARTS == 1) {
    Real value = (Real)p.alpha_re * sum.re;
    p.image[at] = p.previous.is_given() ? value + (Real)p.beta_re * p.previous[at] : value;
    return;
  }
  Value value = Value{(Real)p.alpha_re, (Real)p.alpha_im} * sum;
  if (p.previous.is_given()) {
    add_product(value, {(Real)p.beta_re, (Real)p.beta_im}, p.previous.as<const Value>()[at]);
  }
  p.image.as<Value>()[at] = value;
}
