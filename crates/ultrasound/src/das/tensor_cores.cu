// Dense DAS of complex float16 on tensor cores, on staged frames.
//
// For one channel and event, a warp's 8 targets use a short window of samples. Each sample `s`
// gets the weight `gain * max(0, 1 - |time - s|)`, so that a matrix product interpolates.
// A is 8 targets by 8 samples, each weight a real block of 2 x 2; B is those samples by 8 frames.
#include "staging.h"

static_assert(PARTS == 2 && sizeof(Staged) == 2, "the samples are pairs of float16");

constexpr int NO_SAMPLE = 0x7fffffff;

// Adds one record's samples from `start` to `start + 7`. Lane 4g + q gives target g's weights for
// samples q and q + 4, and those samples of frames 4g to 4g + 3: one frame to each product.
DEVICE void add_window(float (&sums)[4][4], In<uint4> record, int start, float time, Value gain) {
  int sample = start + lane_index() % 4;
  uint4 near = record[sample * ROW_VECTORS + lane_index() / 4];
  uint4 far = record[(sample + 4) * ROW_VECTORS + lane_index() / 4];
  float a = fmax(1 - fabs(time - sample), 0.f);
  float b = fmax(1 - fabs(time - (sample + 4)), 0.f);
  u32 weights[4] = {pack_halves(a * gain.re, -a * gain.im), pack_halves(a * gain.im, a * gain.re),
                    pack_halves(b * gain.re, -b * gain.im), pack_halves(b * gain.im, b * gain.re)};
  mma_16x8x16(sums[0], weights, near.x, far.x);
  mma_16x8x16(sums[1], weights, near.y, far.y);
  mma_16x8x16(sums[2], weights, near.z, far.z);
  mma_16x8x16(sums[3], weights, near.w, far.w);
}

// Adds as many windows as the warp's targets need, so any geometry is right.
DEVICE void add_record(float (&sums)[4][4], In<uint4> record, float time, Value gain) {
  int early = isnan(time) ? NO_SAMPLE : (int)time;
  int start = warp_min(early);
#pragma unroll 1
  while (start != NO_SAMPLE) {
    add_window(sums, record, start, time, gain);
    start = warp_min(early < start + 7 ? NO_SAMPLE : max(early, start + 8));
  }
}

KERNEL(tensor_cores, Das, 4) {
  Target target(p);
  Point at = place_of(p, target.index);
  int quarter = lane_index() % 4;
  In<uint4> tile = staged_tile(p);
  i64 record_len = (i64)(p.samples + SPARE) * ROW_VECTORS;

  float sums[4][4] = {};
  for (int event = 0; event < p.events; event++) {
    float offset = p.offsets[(i64)event * p.targets + target.index];
    // The event's weight is applied afterwards, in float32, since float16 might not hold it.
    float unweighted[4][4] = {};
    bool has_term = false;
    for (int first = 0; first < p.channels; first += 4) {
      float own_time = time_of(p, at, first, offset);
      if (!ballot(!isnan(own_time))) continue;
      Value own_gain = {0, 0};
      if (!isnan(own_time)) own_gain = rotation(p, own_time, taper(p, at, first + quarter));
#pragma unroll
      for (int k = 0; k < 4; k++) {
        int from = lane_index() - quarter + k;
        float time = shuffle(own_time, from);
        Value gain = {shuffle(own_gain.re, from), shuffle(own_gain.im, from)};
        has_term |= !isnan(time);
        i64 record = (i64)(first + k) * p.events + event;
        add_record(unweighted, tile.from(record * record_len), time, gain);
      }
    }
    if (!has_term) continue;
    float weight = p.weights[(i64)event * p.targets + target.index];
#pragma unroll
    for (int i = 0; i < 16; i++) {
      sums[i / 4][i % 4] = fma(weight, unweighted[i / 4][i % 4], sums[i / 4][i % 4]);
    }
  }

  if (!target.is_wanted) return;
  int first_frame = p.first_frame + blockIdx.y * TILE + 8 * quarter;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    store(p, first_frame + i, target.index, {sums[i][0], sums[i][2]});
    store(p, first_frame + 4 + i, target.index, {sums[i][1], sums[i][3]});
  }
}
