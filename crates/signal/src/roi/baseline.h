// The baseline of a line, from its samples outside the regions of interest, as in baseline.rs.
#pragma once
#include "lines.h"

// It takes at most `8.5 * len + 512` bytes of shared memory.
struct Baseline {
  int len;
  int window;
  // The samples outside the regions. Mark them before calling `total`.
  Marks outside;
  // Element `i` is the sum of those before sample `i`.
  Span<double> sums;
  Span<double> warp_sums;

  DEVICE Baseline(Shared& shared, int len, int window)
      : len(len), window(window), outside(shared, len) {
    sums = shared.take<double>(len + 1);
    warp_sums = shared.take<double>(WARPS);
  }

  // Sums the line. Nothing is subtracted, so an infinity spoils only the sums after it.
  DEVICE void total(In<float> line) {
#pragma unroll 4
    for (int i = threadIdx.x; i < len; i += THREADS) sums[i + 1] = outside.has(i) ? line[i] : 0.f;
    if (threadIdx.x == 0) sums[0] = 0;
    __syncthreads();

    // Each thread has a stretch; an odd length keeps the lanes in different banks.
    int stretch = (len + THREADS - 1) / THREADS | 1;
    int first = min(1 + (int)threadIdx.x * stretch, len + 1);
    int end = min(first + stretch, len + 1);
    double own = 0;
    for (int i = first; i < end; i++) own += sums[i];
    double so_far = running_total(own);
    if (lane_index() == 31) warp_sums[warp_index()] = so_far;
    double sum = shuffle(so_far, max(lane_index() - 1, 0));
    if (lane_index() == 0) sum = 0;
    __syncthreads();

    for (int warp = 0; warp < warp_index(); warp++) sum += warp_sums[warp];
    for (int i = first; i < end; i++) sums[i] = sum += sums[i];
    __syncthreads();
  }

  // The mean of the samples outside the regions from `start` to before `end`.
  DEVICE float mean(int start, int end) const {
    start = max(start, 0);
    end = min(end, len);
    return (float)(sums[end] - sums[start]) / (float)(outside.count(end) - outside.count(start));
  }

  // The straight line under a sample inside a region. At the line's ends it is level.
  DEVICE float bridge(int i) const {
    int before = outside.before(i);
    int after = outside.after(i);
    float left = before >= 0 ? mean(before + 1 - window, before + 1) : 0;
    float right = after < len ? mean(after, after + window) : left;
    if (before < 0) left = right;
    return left + (right - left) / (float)(after - before) * (float)(i - before);
  }
};
