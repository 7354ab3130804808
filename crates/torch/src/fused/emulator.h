// Runs a kernel on the host: one block at a time, each thread as a fibre.
//
// A fibre runs until it must wait for its warp or its block. Each warp goes as far as it can before
// the next starts, so a missing barrier gives a wrong answer every time. It shows nothing of speed.
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

struct Index3 {
  u32 x, y, z;
};
struct alignas(16) uint4 {
  u32 x, y, z, w;
};

static Index3 threadIdx, blockIdx, gridDim;
alignas(16) static char shared_memory[256 << 10];

namespace emulator {

// As in emulator.rs.
struct Launch {
  Index3 grid;
  u32 shared_bytes;
  // Whether blocks, warps and lanes run from the last to the first.
  u32 is_reversed;
};

struct Barrier {
  int arrived;
  u32 round;
};

struct Fibre {
  jmp_buf start;
  jmp_buf paused;
  bool has_started;
  bool has_ended;
  // It may go on once this barrier has left that round.
  Barrier* barrier;
  u32 round;
};

// What the lanes of a warp give to one operation.
struct Offers {
  u32 total;
  char values[32][8];
  float a[16][16];
  float b[16][8];
};

struct Warp {
  Barrier barrier;
  // Used by turns, since one lane may reach the next operation while others read this one.
  Offers offers[2];
};

static Launch launch;
static void (*kernel)(const void*);
static const void* arguments;
static Fibre fibres[THREADS];
alignas(16) static char stacks[THREADS][128 << 10];
static Warp warps[THREADS / 32];
static Barrier block_barrier;
static jmp_buf scheduler;
static char failure[200];

static void wait_at(Barrier& barrier, int members) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.barrier = &barrier;
  fibre.round = barrier.round;
  if (++barrier.arrived == members) {
    barrier = {0, barrier.round + 1};
  }
  if (!_setjmp(fibre.paused)) _longjmp(scheduler, 1);
}

// Calls `offer` with the warp's offers and whether this lane is the first, and waits for the rest.
template <class Offer>
static const Offers& exchange(Offer offer) {
  Warp& warp = warps[threadIdx.x / 32];
  Offers& offers = warp.offers[warp.barrier.round % 2];
  offer(offers, warp.barrier.arrived == 0);
  wait_at(warp.barrier, 32);
  return offers;
}

template <class Combine>
static u32 reduce(u32 value, Combine combine) {
  auto offer = [&](Offers& offers, bool is_first) {
    offers.total = is_first ? value : combine(offers.total, value);
  };
  return exchange(offer).total;
}

// The bottom of each fibre's stack. A jump to `start` runs the kernel afresh.
static void fibre_main() {
  if (_setjmp(fibres[threadIdx.x].start)) {
    kernel(arguments);
    fibres[threadIdx.x].has_ended = true;
  }
  _longjmp(scheduler, 1);
}

// `makecontext` gives a fibre its stack. Later switches are jumps, which need no system call.
__attribute__((noinline)) static void make_fibre(u32 thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = sizeof stacks[thread];
  makecontext(&context, fibre_main, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Lets a thread run until it waits or ends. False if it cannot move.
__attribute__((noinline)) static bool resume(u32 thread) {
  Fibre& fibre = fibres[thread];
  if (failure[0] || fibre.has_ended) return false;
  if (fibre.barrier && fibre.barrier->round == fibre.round) return false;
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return true;
  if (fibre.has_started) _longjmp(fibre.paused, 1);
  fibre.has_started = true;
  _longjmp(fibre.start, 1);
}

static i64 in_order(i64 turn, i64 count) { return launch.is_reversed ? count - 1 - turn : turn; }

static bool run_warp(u32 warp) {
  bool has_moved = false;
  for (bool goes_on = true; goes_on; has_moved |= goes_on) {
    goes_on = false;
    for (int turn = 0; turn < 32; turn++) goes_on |= resume(32 * warp + in_order(turn, 32));
  }
  return has_moved;
}

static void run_block() {
  // NaN, or a huge number, for whoever reads what nobody wrote.
  memset(shared_memory, launch.is_reversed ? 0x55 : 0xff, launch.shared_bytes);
  block_barrier = {};
  for (Warp& warp : warps) warp.barrier = {};
  for (Fibre& fibre : fibres) {
    fibre.has_started = false;
    fibre.has_ended = false;
    fibre.barrier = nullptr;
  }
  for (bool goes_on = true; goes_on;) {
    goes_on = false;
    for (int turn = 0; turn < THREADS / 32; turn++) {
      goes_on |= run_warp(in_order(turn, THREADS / 32));
    }
  }
  for (int thread = 0; thread < THREADS && !failure[0]; thread++) {
    if (fibres[thread].has_ended) continue;
    snprintf(failure, sizeof failure, "a deadlock: thread %d waits for ever", thread);
  }
}

// Gives null, or why the kernel was stopped. It serves one caller at a time.
static const char* run(const Launch& asked, void (*body)(const void*), const void* given) {
  if (!kernel) {
    for (u32 thread = 0; thread < THREADS; thread++) make_fibre(thread);
  }
  launch = asked;
  kernel = body;
  arguments = given;
  failure[0] = 0;
  gridDim = launch.grid;
  i64 blocks = (i64)gridDim.x * gridDim.y * gridDim.z;
  for (i64 turn = 0; turn < blocks && !failure[0]; turn++) {
    i64 block = in_order(turn, blocks);
    blockIdx.x = block % gridDim.x;
    blockIdx.y = block / gridDim.x % gridDim.y;
    blockIdx.z = block / gridDim.x / gridDim.y;
    run_block();
  }
  return failure[0] ? failure : nullptr;
}

}  // namespace emulator

#define DEVICE inline
#define OFFSET_OF __builtin_offsetof
#define KERNEL(name, Arguments, blocks)                                                   \
  static void name##_thread(const Arguments& p);                                          \
  extern "C" __attribute__((visibility("default"))) const char* name(                     \
      const emulator::Launch* launch, const void* arguments) {                            \
    auto body = [](const void* given) { name##_thread(*(const Arguments*)given); };       \
    return emulator::run(*launch, body, arguments);                                       \
  }                                                                                       \
  static void name##_thread(const Arguments& p)
#define EMULATOR_REQUIRES(condition, ...)                               \
  if (__builtin_expect(!(condition), 0)) {                              \
    snprintf(emulator::failure, sizeof emulator::failure, __VA_ARGS__); \
    _longjmp(emulator::scheduler, 1);                                   \
  }

template <class T>
static T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
static T max(T a, T b) {
  return a < b ? b : a;
}

static int __clz(u32 word) { return word ? __builtin_clz(word) : 32; }
static int __ffs(u32 word) { return __builtin_ffs(word); }
static int __popc(u32 word) { return __builtin_popcount(word); }
static float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
static u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }

// Unlike CUDA's these give nothing, since what they gave would depend on the order of threads.
static void atomicAdd(int* total, int value) { *total += value; }
static void atomicMax(u32* greatest, u32 value) { *greatest = max(*greatest, value); }

static void __syncthreads() { emulator::wait_at(emulator::block_barrier, THREADS); }

static u32 warp_or(u32 value) {
  return emulator::reduce(value, [](u32 a, u32 b) { return a | b; });
}

static int warp_min(int value) {
  return emulator::reduce(value, [](int a, int b) { return (u32)min(a, b); });
}

static u32 ballot(bool vote) { return warp_or((u32)vote << threadIdx.x % 32); }

template <class T>
static T shuffle(T value, int lane) {
  static_assert(sizeof value <= 8, "a shuffle passes one number");
  auto offer = [&](emulator::Offers& offers, bool) {
    memcpy(offers.values[threadIdx.x % 32], &value, sizeof value);
  };
  memcpy(&value, emulator::exchange(offer).values[lane & 31], sizeof value);
  return value;
}

static float widen(Half half) { return __builtin_bit_cast(_Float16, half.bits); }

static u32 pack_halves(float low, float high) {
  auto bits = [](float value) { return (u32) __builtin_bit_cast(unsigned short, (_Float16)value); };
  return bits(low) | bits(high) << 16;
}

template <class T>
static void cos_sin(T turns, T& c, T& s) {
  c = cos(2 * M_PI * turns);
  s = sin(2 * M_PI * turns);
}

// Lane 4g + q holds rows g and g + 8 of A and D, and column g of B. Of the inner index it holds
// 2q, 2q + 1, 2q + 8 and 2q + 9, and of D's columns 2q and 2q + 1. A's words alternate rows.
static void mma_16x8x16(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  int g = threadIdx.x % 32 / 4;
  int q = threadIdx.x % 4;
  auto offer = [&](emulator::Offers& offers, bool) {
    for (int half = 0; half < 2; half++) {
      auto of = [&](u32 word) { return widen(Half{(unsigned short)(word >> 16 * half)}); };
      int k = 2 * q + half;
      for (int i = 0; i < 4; i++) offers.a[g + 8 * (i % 2)][k + 8 * (i / 2)] = of(a[i]);
      offers.b[k][g] = of(b0);
      offers.b[k + 8][g] = of(b1);
    }
  };
  const emulator::Offers& all = emulator::exchange(offer);
  for (int i = 0; i < 4; i++) {
    for (int k = 0; k < 16; k++) d[i] += all.a[g + 8 * (i / 2)][k] * all.b[k][2 * q + i % 2];
  }
}
