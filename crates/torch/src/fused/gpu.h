// What every kernel includes. NVRTC gets the real thing, and a host compiler the emulator.
//
// A variant's macros come from variants.json. THREADS, the size of a block, is one of them.
#pragma once

using u8 = unsigned char;
using u32 = unsigned;
using i64 = long long;

// The bits of a float16.
struct Half {
  unsigned short bits;
};

#ifdef __CUDACC_RTC__

#define DEVICE __device__ __forceinline__
// `blocks` must fit a multiprocessor at once, which bounds the registers.
#define KERNEL(name, Arguments, blocks)                         \
  extern "C" __global__ void __launch_bounds__(THREADS, blocks) \
      name(const __grid_constant__ Arguments p)
#define EMULATOR_REQUIRES(condition, ...)
#define OFFSET_OF(Struct, field) (i64)__INTADDR__(&((Struct*)0)->field)

constexpr u32 ALL_LANES = 0xffffffffu;
extern __shared__ __align__(16) char shared_memory[];

// Every lane of a warp must take part in each of these.
DEVICE u32 ballot(bool vote) { return __ballot_sync(ALL_LANES, vote); }
DEVICE int warp_min(int value) { return __reduce_min_sync(ALL_LANES, value); }
DEVICE u32 warp_or(u32 value) { return __reduce_or_sync(ALL_LANES, value); }
template <class T>
DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(ALL_LANES, value, lane);
}

// d += a b on tensor cores, for float16 matrices of 16 x 16 and 16 x 8. emulator.h has the layout.
DEVICE void mma_16x8x16(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

DEVICE u32 pack_halves(float low, float high) {
  u32 both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

DEVICE float widen(Half half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half.bits));
  return value;
}

// The cosine and sine of at most half a turn.
DEVICE void cos_sin(float turns, float& c, float& s) { __sincosf(6.2831853f * turns, &s, &c); }
DEVICE void cos_sin(double turns, double& c, double& s) { sincospi(2 * turns, &s, &c); }

#else
#include "emulator.h"
#endif

constexpr int WARPS = THREADS / 32;
static_assert(THREADS % 32 == 0, "a block has whole warps");

DEVICE int lane_index() { return threadIdx.x % 32; }
DEVICE int warp_index() { return threadIdx.x / 32; }
DEVICE i64 thread_index() { return (i64)blockIdx.x * THREADS + threadIdx.x; }

DEVICE float not_a_number() { return __uint_as_float(0x7fc00000u); }
DEVICE float infinity() { return __uint_as_float(0x7f800000u); }

DEVICE float widen(short value) { return value; }
DEVICE float widen(float value) { return value; }
DEVICE double widen(double value) { return value; }

// An array. The emulator checks every access; on a card the length costs nothing.
template <class T>
struct Span {
  T* data;
  i64 bytes;

  template <class Index>
  DEVICE T& operator[](Index index) const {
    EMULATOR_REQUIRES(index >= 0 && (i64)index < bytes / (i64)sizeof(T),
                      "an overrun: element %lld of %lld", (i64)index, bytes / (i64)sizeof(T));
    return data[index];
  }

  DEVICE Span from(i64 first) const {
    EMULATOR_REQUIRES(first >= 0, "an overrun: a part from element %lld on", first);
    return {data + first, bytes - first * (i64)sizeof(T)};
  }

  DEVICE Span part(i64 first, i64 count) const {
    EMULATOR_REQUIRES(count * (i64)sizeof(T) <= from(first).bytes,
                      "an overrun: %lld elements from %lld on", count, first);
    return {from(first).data, count * (i64)sizeof(T)};
  }

  template <class Other>
  DEVICE Span<Other> as() const {
    EMULATOR_REQUIRES((i64)data % alignof(Other) == 0, "an array is not aligned to %d bytes",
                      (int)alignof(Other));
    return {(Other*)data, bytes};
  }

  // Whether an optional array is there.
  DEVICE bool is_given() const { return bytes > 0; }
};

template <class T>
using In = Span<const T>;
template <class T>
using Out = Span<T>;

// Hands out the block's shared memory. Each array takes a multiple of 16 bytes.
struct Shared {
  int used = 0;

  template <class T>
  DEVICE Span<T> take(int count) {
    int bytes = count * (int)sizeof(T);
    EMULATOR_REQUIRES(used + bytes <= (int)emulator::launch.shared_bytes,
                      "an overrun: %d bytes of shared memory", used + bytes);
    Span<T> array = {(T*)(shared_memory + used), bytes};
    used += (bytes + 15) / 16 * 16;
    return array;
  }
};

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};

template <class T>
DEVICE Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// sum += a b, with fused multiply-adds, which the compilers are told not to make up.
template <class T>
DEVICE void add_product(Complex<T>& sum, Complex<T> a, Complex<T> b) {
  sum.re = fma(-a.im, b.im, fma(a.re, b.re, sum.re));
  sum.im = fma(a.im, b.re, fma(a.re, b.im, sum.im));
}
