// DAS on staged frames. A lane has one target and a quarter of a row.
//
// Each of a target's four lanes works out one channel's delay and gain, and passes them round.
#include "staging.h"

// The numbers in a vector, and the vectors of a row that a lane has.
constexpr int WIDTH = 16 / sizeof(Staged);
constexpr int VECTORS = ROW_VECTORS / 4;

DEVICE float number(uint4 vector, int k) {
  int index = k * 4 / WIDTH;
  u32 word = index == 0 ? vector.x : index == 1 ? vector.y : index == 2 ? vector.z : vector.w;
  if (WIDTH == 4) return __uint_as_float(word);
  return widen(Half{(unsigned short)(word >> 16 * (k % 2))});
}

DEVICE void add(Value (&sums)[WIDTH / PARTS], Value gain, uint4 vector) {
#pragma unroll
  for (int f = 0; f < WIDTH / PARTS; f++) {
    if (PARTS == 1) sums[f].re = fma(gain.re, number(vector, f), sums[f].re);
    if (PARTS == 2) add_product(sums[f], gain, {number(vector, 2 * f), number(vector, 2 * f + 1)});
  }
}

KERNEL(across_frames, Das, 4) {
  Target target(p);
  Point at = place_of(p, target.index);
  int quarter = lane_index() % 4;
  In<uint4> tile = staged_tile(p).from(quarter);

  Value sums[VECTORS][WIDTH / PARTS] = {};
  for (int term = 0; term < p.terms; term++) {
    float offset = p.offsets[(i64)term * p.targets + target.index];
    float weight = p.weights[(i64)term * p.targets + target.index];
    int event = event_of(p, term, target.index);
    for (int first = 0; first < p.channels; first += 4) {
      float time = time_of(p, at, first, offset);
      if (!ballot(!isnan(time))) continue;
      Value own_gain = rotation(p, time, isnan(time) ? 0 : weight * taper(p, at, first + quarter));
      float own_fraction = time - floor(time);
      int own_row = -1;
      if (!isnan(time)) {
        own_row = ((first + quarter) * p.events + event) * (p.samples + SPARE) + (int)time;
      }
#pragma unroll
      for (int k = 0; k < 4; k++) {
        int from = lane_index() - quarter + k;
        int row = shuffle(own_row, from);
        float fraction = shuffle(own_fraction, from);
        Value gain = {shuffle(own_gain.re, from), PARTS == 2 ? shuffle(own_gain.im, from) : 0};
        if (row < 0) continue;
        Value late = {gain.re * fraction, gain.im * fraction};
        Value early = {gain.re - late.re, gain.im - late.im};
        In<uint4> x = tile.from((i64)row * ROW_VECTORS);
#pragma unroll
        for (int v = 0; v < VECTORS; v++) {
          add(sums[v], early, x[4 * v]);
          add(sums[v], late, x[4 * v + ROW_VECTORS]);
        }
      }
    }
  }

  if (!target.is_wanted) return;
#pragma unroll
  for (int v = 0; v < VECTORS; v++) {
    int first_frame = p.first_frame + blockIdx.y * TILE + (4 * v + quarter) * (WIDTH / PARTS);
#pragma unroll
    for (int f = 0; f < WIDTH / PARTS; f++) store(p, first_frame + f, target.index, sums[v][f]);
  }
}
