// DAS for few frames and for float64, on samples of type Sample in the caller's layout.
//
// A block has 32 targets, one a lane, and FRAMES frames. Its warps share the channels out.
#include "geometry.h"

// The terms whose transmit parts are in shared memory at once.
constexpr int TERMS = 16;

struct alignas(PARTS * sizeof(Sample)) Stored {
  Sample parts[PARTS];
};

// The part of a term that serves every channel.
struct Transmit {
  Value gain;
  Real offset;
  int event;
};

DEVICE Value interpolate(Stored early, Stored late, Real fraction) {
  auto part = [&](int k) {
    Real from = widen(early.parts[k]);
    return fma(fraction, widen(late.parts[k]) - from, from);
  };
  return {part(0), PARTS == 2 ? part(PARTS - 1) : 0};
}

DEVICE void add(Value& sum, Value gain, Value value) {
  if (PARTS == 2) add_product(sum, gain, value);
  if (PARTS == 1) sum.re = fma(gain.re, value.re, sum.re);
}

// Adds one channel's terms. Its distance and the rotation over it serve them all.
DEVICE void add_channel(const Das& p, Span<Transmit> transmits, int count, int channel, Real r,
                        Real weight, Value (&sums)[FRAMES]) {
  int first_frame = p.first_frame + blockIdx.y * FRAMES;
  i64 frame_step = (i64)p.channels * p.events * p.samples;
  In<Stored> x = p.x.as<const Stored>().from(first_frame * frame_step + channel * p.channel_step);
  Value own[FRAMES] = {};
  bool has_term = false;
  for (int term = 0; term < count; term++) {
    Transmit transmit = transmits[32 * term + lane_index()];
    Real time = transmit.offset + r;
    if (!is_recorded(p, time)) continue;
    has_term = true;
    Real whole = floor(time);
    i64 at = transmit.event * p.event_step + (int)whole;
#pragma unroll
    for (int f = 0; f < FRAMES; f++, at += frame_step) {
      if (first_frame + f >= p.frames) break;
      add(own[f], transmit.gain, interpolate(x[at], x[at + 1], time - whole));
    }
  }
  if (!has_term) return;
  Value receive = rotation(p, r, weight);
#pragma unroll
  for (int f = 0; f < FRAMES; f++) add(sums[f], receive, own[f]);
}

KERNEL(across_targets, Das, 2) {
  Shared shared;
  Span<Transmit> transmits = shared.take<Transmit>(32 * TERMS);
  Span<Value> warp_sums = shared.take<Value>(THREADS * FRAMES);
  int wanted = blockIdx.x * 32 + lane_index();
  int target = min(wanted, p.targets - 1);
  Point at = place_of(p, target);

  Value sums[FRAMES] = {};
  for (int first = 0; first < p.terms; first += TERMS) {
    int count = min(TERMS, p.terms - first);
    for (int term = warp_index(); term < count; term += WARPS) {
      i64 index = (i64)(first + term) * p.targets + target;
      Real offset = p.offsets[index];
      transmits[32 * term + lane_index()] = {rotation(p, offset, p.weights[index]), offset,
                                             event_of(p, first + term, target)};
    }
    __syncthreads();
    for (int channel = warp_index(); channel < p.channels; channel += WARPS) {
      Real r = distance(p, at, channel);
      if (!isnan(r)) add_channel(p, transmits, count, channel, r, taper(p, at, channel), sums);
    }
    __syncthreads();
  }

#pragma unroll
  for (int f = 0; f < FRAMES; f++) warp_sums[f * THREADS + threadIdx.x] = sums[f];
  __syncthreads();
  for (int f = warp_index(); f < FRAMES && wanted < p.targets; f += WARPS) {
    Value sum = {0, 0};
    for (int warp = 0; warp < WARPS; warp++) {
      Value part = warp_sums[f * THREADS + 32 * warp + lane_index()];
      sum = {sum.re + part.re, sum.im + part.im};
    }
    store(p, p.first_frame + blockIdx.y * FRAMES + f, target, sum);
  }
}
