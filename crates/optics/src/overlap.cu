// Overlap's sums for one pair of components. Real is float or double.
//
// A block has a range of points, one slice, and a square of modes in registers. It gathers and
// weighs POINTS points at a time into shared memory. The blocks' sums are kept apart, so that the
// caller can add them in a fixed order.
#include "gpu.h"

static_assert(THREADS == 256, "the threads are a square of 16 x 16");

constexpr int POINTS = 16;
// A thread has MODES x MODES sums.
constexpr int TILE = 16 * MODES;
// The padding keeps the lanes that write one mode's points in different banks.
constexpr int PITCH = TILE + 1;
// The most points that are summed in Real before they go to a total in float64.
constexpr int RUN = 1 << 13;

using Value = Complex<Real>;
using Wide = Complex<double>;

// A stored sample's place along one axis, in elements, and its weight; 0 if it is unused.
struct alignas(16) Tap {
  i64 offset;
  double weight;
};

struct Operand {
  // complex64 or complex128.
  In<char> field;
  // Two for each node.
  In<Tap> u;
  In<Tap> v;
  // The first element of each slice, and the corrections as (slice, mode).
  In<i64> starts;
  In<Wide> factors;
  i64 mode_step;
  int modes;
  int is_double;
  int conjugate;
  // Whether neighbouring modes, not points, are neighbours in memory.
  int has_modes_innermost;
};

struct Product {
  Operand left;
  Operand right;
  // (range, slice, left mode, right mode); added to.
  Out<Wide> sums;
  int slices;
  int points;
  // The points along v, and those of one range.
  int line;
  int range;
};

DEVICE Value load(const Operand& side, i64 at) {
  if (side.is_double) {
    Wide value = side.field.as<const Wide>()[at];
    return {(Real)value.re, (Real)value.im};
  }
  Complex<float> value = side.field.as<const Complex<float>>()[at];
  return {value.re, value.im};
}

// Fills `tile` as (point, mode), with zeros beyond the point `end`; the last mode is repeated.
// A thread has one point and MODES modes, whose loads overlap.
DEVICE void gather(const Product& p, const Operand& side, int slice, int first_mode, int first,
                   int end, Span<Value> tile) {
  int point = side.has_modes_innermost ? threadIdx.x / 16 : threadIdx.x % 16;
  int mode = side.has_modes_innermost ? threadIdx.x % 16 : threadIdx.x / 16;
  int u = (first + point) / p.line;
  int v = (first + point) % p.line;
  Value sums[MODES] = {};
#pragma unroll 1
  for (int corner = 0; corner < 4 && first + point < end; corner++) {
    Tap down = side.u[2 * u + corner / 2];
    Tap across = side.v[2 * v + corner % 2];
    if (down.weight == 0 || across.weight == 0) continue;
    Real weight = (Real)(down.weight * across.weight);
    i64 start = side.starts[slice] + down.offset + across.offset;
    Value values[MODES];
#pragma unroll
    for (int k = 0; k < MODES; k++) {
      values[k] = load(side, start + min(first_mode + mode + 16 * k, side.modes - 1) * side.mode_step);
    }
#pragma unroll
    for (int k = 0; k < MODES; k++) {
      sums[k] = {fma(weight, values[k].re, sums[k].re), fma(weight, values[k].im, sums[k].im)};
    }
  }
#pragma unroll
  for (int k = 0; k < MODES; k++) {
    tile[point * PITCH + mode + 16 * k] = {sums[k].re, side.conjugate ? -sums[k].im : sums[k].im};
  }
}

KERNEL(add_products, Product, BLOCKS) {
  Shared shared;
  Span<Value> left = shared.take<Value>(POINTS * PITCH);
  Span<Value> right = shared.take<Value>(POINTS * PITCH);
  int slice = blockIdx.x % p.slices;
  int start = blockIdx.x / p.slices * p.range;
  int end = min(start + p.range, p.points);
  int first_left = blockIdx.y * TILE;
  int first_right = blockIdx.z * TILE;
  int row = threadIdx.x / 16;
  int column = threadIdx.x % 16;

  for (int run = start; run < end; run += RUN) {
    Value sums[MODES][MODES] = {};
    for (int first = run; first < min(run + RUN, end); first += POINTS) {
      gather(p, p.left, slice, first_left, first, end, left);
      gather(p, p.right, slice, first_right, first, end, right);
      __syncthreads();
#pragma unroll 2
      for (int point = 0; point < POINTS; point++) {
#pragma unroll
        for (int i = 0; i < MODES * MODES; i++) {
          add_product(sums[i / MODES][i % MODES], left[point * PITCH + 16 * (i / MODES) + row],
                      right[point * PITCH + 16 * (i % MODES) + column]);
        }
      }
      __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < MODES * MODES; i++) {
      int l = first_left + 16 * (i / MODES) + row;
      int r = first_right + 16 * (i % MODES) + column;
      if (l >= p.left.modes || r >= p.right.modes) continue;
      Value sum = sums[i / MODES][i % MODES];
      Wide factor = p.left.factors[(i64)slice * p.left.modes + l] *
                    p.right.factors[(i64)slice * p.right.modes + r];
      add_product(p.sums[((i64)blockIdx.x * p.left.modes + l) * p.right.modes + r], factor,
                  {sum.re, sum.im});
    }
  }
}
