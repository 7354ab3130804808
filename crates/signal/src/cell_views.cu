// CellViews, on ticks packed 128 to a vector. A group is 128 ticks of one member of the batch.
#include "gpu.h"

struct Pack {
  // (batch, rows, ticks)
  In<u8> image;
  // (group, rows)
  Out<uint4> packed;
  int rows;
  int ticks;
  // The groups of one member of the batch.
  int groups;
};

// A warp has one row of one group.
KERNEL(pack_ticks, Pack, 4) {
  int row = blockIdx.y * WARPS + warp_index();
  if (row >= p.rows) return;
  In<u8> line = p.image.part(((i64)(blockIdx.x / p.groups) * p.rows + row) * p.ticks, p.ticks);
  int first = blockIdx.x % p.groups * 128 + lane_index();
  auto is_active = [&](int tick) { return tick < p.ticks && line[tick]; };
  bool active[4];
#pragma unroll
  for (int k = 0; k < 4; k++) active[k] = is_active(first + 32 * k);
  uint4 bits = {ballot(active[0]), ballot(active[1]), ballot(active[2]), ballot(active[3])};
  if (lane_index() == 0) p.packed[(i64)blockIdx.x * p.rows + row] = bits;
}

struct Agree {
  // The packed images of the output's view, of the next one and of the one after.
  In<uint4> own;
  In<uint4> next;
  In<uint4> last;
  // By row, the start of its cells; and for each cell its rows in those two views, 16 bits each.
  In<int> starts;
  In<u32> cells;
  // For each image of the output, 1 for mp3 and 0 for mp2.
  In<int> wants_own;
  // (batch, images, rows, ticks)
  Out<u8> out;
  int rows;
  int next_rows;
  int last_rows;
  int images;
  int ticks;
  int groups;
};

DEVICE Span<uint4> load_view(Shared& shared, In<uint4> packed, int rows) {
  Span<uint4> view = shared.take<uint4>(rows);
  for (int row = threadIdx.x; row < rows; row += THREADS) {
    view[row] = packed[(i64)blockIdx.x * rows + row];
  }
  return view;
}

// A block has ROWS rows of one group. A warp takes a row at a time, and its lanes share the cells.
KERNEL(find_agreement, Agree, 4) {
  Shared shared;
  Span<uint4> next = load_view(shared, p.next, p.next_rows);
  Span<uint4> last = load_view(shared, p.last, p.last_rows);
  __syncthreads();

  int end = min((int)(blockIdx.y + 1) * ROWS, p.rows);
  for (int row = blockIdx.y * ROWS + warp_index(); row < end; row += WARPS) {
    uint4 any = {0, 0, 0, 0};
#pragma unroll 4
    for (int cell = p.starts[row] + lane_index(); cell < p.starts[row + 1]; cell += 32) {
      uint4 a = next[p.cells[cell] & 0xffff];
      uint4 b = last[p.cells[cell] >> 16];
      any.x |= a.x & b.x;
      any.y |= a.y & b.y;
      any.z |= a.z & b.z;
      any.w |= a.w & b.w;
    }
    uint4 own = p.own[(i64)blockIdx.x * p.rows + row];
    u32 active[4] = {own.x, own.y, own.z, own.w};
    u32 agreed[4] = {warp_or(any.x), warp_or(any.y), warp_or(any.z), warp_or(any.w)};
    for (int image = 0; image < p.images; image++) {
      i64 line = ((i64)(blockIdx.x / p.groups) * p.images + image) * p.rows + row;
#pragma unroll
      for (int k = 0; k < 4; k++) {
        int tick = blockIdx.x % p.groups * 128 + 32 * k + lane_index();
        u32 word = agreed[k] & (p.wants_own[image] ? active[k] : ~active[k]);
        if (tick < p.ticks) p.out[line * p.ticks + tick] = word >> lane_index() & 1;
      }
    }
  }
}
