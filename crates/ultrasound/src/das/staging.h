// Puts frames innermost, so that one delay serves a tile of them. Staged is float or Half.
//
// The stage is (tile, channel, event, sample, frame, part). A row is one sample of a tile.
#pragma once
#include "geometry.h"

// The numbers in a row, and the frames that they are of.
constexpr int ROW = 64;
constexpr int TILE = ROW / PARTS;
// Rows of zeros after each record, so that a window of 8 samples may begin at its last.
constexpr int SPARE = 8;
// A row as vectors of 16 bytes.
constexpr int ROW_VECTORS = ROW * sizeof(Staged) / 16;

struct Stage {
  In<char> x;
  Out<u32> stage;
  // The bits of the greatest finite magnitude that float16 cannot hold; else 0.
  Out<u32> overflow;
  i64 channel_step;
  i64 event_step;
  // Of `x`: 0 for float, 1 for Half and 2 for short.
  int sample_type;
  int first_frame;
  int frames;
  int channels;
  int events;
  int samples;
};

DEVICE float load_number(const Stage& p, i64 at) {
  if (p.sample_type == 0) return p.x.as<const float>()[at];
  if (p.sample_type == 1) return widen(p.x.as<const Half>()[at]);
  return widen(p.x.as<const short>()[at]);
}

// A block turns 32 samples of one record and tile.
KERNEL(stage_frames, Stage, 4) {
  // The padding keeps the lanes that write a column in different banks.
  constexpr int PITCH = ROW + PARTS;
  Shared shared;
  Span<float> rows = shared.take<float>(32 * PITCH);
  int len = p.samples + SPARE;
  int pieces = (len + 31) / 32;
  int record = blockIdx.x / pieces;
  int first = blockIdx.x % pieces * 32;
  i64 start = record / p.events * p.channel_step + record % p.events * p.event_step + first;
  i64 frame_step = (i64)p.channels * p.events * p.samples;

#pragma unroll 4
  for (int i = threadIdx.x; i < 32 * ROW; i += THREADS) {
    int own_frame = i / (32 * PARTS);
    int number = i % (32 * PARTS);
    int frame = p.first_frame + blockIdx.y * TILE + own_frame;
    float value = 0;
    if (frame < p.frames && first + number / PARTS < p.samples) {
      value = load_number(p, (frame * frame_step + start) * PARTS + number);
    }
    if (sizeof(Staged) == 2 && fabs(value) >= 65520 && isfinite(value)) {
      atomicMax(&p.overflow[0], __float_as_uint(fabs(value)));
    }
    rows[number / PARTS * PITCH + own_frame * PARTS + number % PARTS] = value;
  }
  __syncthreads();

  constexpr int WORDS = 4 * ROW_VECTORS;
  i64 first_row = ((i64)blockIdx.y * p.channels * p.events + record) * len + first;
  for (int i = threadIdx.x; i < WORDS * min(32, len - first); i += THREADS) {
    int at = i / WORDS * PITCH + i % WORDS * (ROW / WORDS);
    p.stage[first_row * WORDS + i] =
        sizeof(Staged) == 2 ? pack_halves(rows[at], rows[at + 1]) : __float_as_uint(rows[at]);
  }
}

// Four lanes share a target. A warp has 8 neighbours on a line, and a block's warps have
// neighbouring lines, so that they share cache lines.
struct Target {
  int index;
  // False beyond the edge, where a lane repeats the work of the last target.
  bool is_wanted;

  DEVICE explicit Target(const Das& p) {
    int across = (p.width + 7) / 8;
    int column = blockIdx.x % across * 8 + lane_index() / 4;
    i64 line = (i64)(blockIdx.x / across) * WARPS + warp_index();
    is_wanted = column < p.width && line * p.width + column < p.targets;
    index = (int)min(line * p.width + min(column, p.width - 1), (i64)p.targets - 1);
  }
};

// The block's tile of the stage.
DEVICE In<uint4> staged_tile(const Das& p) {
  i64 rows = (i64)p.channels * p.events * (p.samples + SPARE);
  return p.x.as<const uint4>().part(blockIdx.y * rows * ROW_VECTORS, rows * ROW_VECTORS);
}

// The time of the term for channel `first + lane % 4`; NaN if the term is dropped.
DEVICE float time_of(const Das& p, Point at, int first, float offset) {
  int channel = first + lane_index() % 4;
  float time = offset + distance(p, at, min(channel, p.channels - 1));
  return channel < p.channels && is_recorded(p, time) ? time : not_a_number();
}
