// What a block does together on one line of samples. All its threads must make each call.
#pragma once
#include "gpu.h"

static_assert(WARPS >= 2, "one warp scans forwards and another backwards");

// The total of this lane's value and those of the lanes before it.
template <class T>
DEVICE T running_total(T value) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    T earlier = shuffle(value, max(lane_index() - step, 0));
    if (lane_index() >= step) value += earlier;
  }
  return value;
}

// The words of one bit a sample. There is always a bit for the place after the last sample.
DEVICE int words_for(int len) { return len / 32 + 1; }

// The bits of a word that are samples of the line.
DEVICE u32 bits_within(int word, int len) {
  int count = len - 32 * word;
  return count >= 32 ? ~0u : (1u << count) - 1;
}

// Some samples of a line, with the nearest one on each side of any sample found in a few steps.
// It takes at most `len / 2 + 80` bytes of shared memory.
struct Marks {
  int len;
  int words;
  Span<u32> bits;
  // By word: the last mark of the words before it, the first of those after, and the count before.
  Span<int> earlier, later, counts;

  DEVICE Marks(Shared& shared, int len) : len(len), words(words_for(len)) {
    bits = shared.take<u32>(words);
    earlier = shared.take<int>(words);
    later = shared.take<int>(words);
    counts = shared.take<int>(words);
  }

  // Marks the samples `i` for which `is_marked(i)`. Thread `t` is asked for t, t + THREADS, ...
  template <class Test>
  DEVICE void mark(Test is_marked) {
    for (int i = threadIdx.x; i < 32 * words; i += THREADS) {
      u32 word = ballot(i < len && is_marked(i));
      if (lane_index() == 0) bits[i / 32] = word;
    }
    index();
  }

  // Likewise, given `word_at(w)` for each word.
  template <class Word>
  DEVICE void mark_words(Word word_at) {
    for (int w = threadIdx.x; w < words; w += THREADS) bits[w] = word_at(w) & bits_within(w, len);
    index();
  }

  DEVICE bool has(int i) const { return bits[i / 32] >> i % 32 & 1; }

  // The nearest mark at or before `i`, or -1.
  DEVICE int before(int i) const {
    u32 word = bits[i / 32] << (31 - i % 32);
    return word ? i - __clz(word) : earlier[i / 32];
  }

  // The nearest mark at or after `i`, or `len`.
  DEVICE int after(int i) const {
    u32 word = bits[i / 32] >> i % 32;
    return word ? i + __ffs(word) - 1 : later[i / 32];
  }

  // The number of marks before `i`.
  DEVICE int count(int i) const {
    return counts[i / 32] + __popc(bits[i / 32] & ((1u << i % 32) - 1));
  }

 private:
  DEVICE void index() {
    __syncthreads();
    if (warp_index() == 0) index_forwards();
    if (warp_index() == 1) index_backwards();
    __syncthreads();
  }

  DEVICE void index_forwards() {
    int last = -1;
    int total = 0;
    for (int w = lane_index(); w - lane_index() < words; w += 32) {
      u32 word = w < words ? bits[w] : 0;
      int own = 32 * w + 31 - __clz(word);
      u32 used = ballot(word != 0);
      u32 below = used & ((1u << lane_index()) - 1);
      int nearest = shuffle(own, max(31 - __clz(below), 0));
      int so_far = total + running_total(__popc(word));
      if (w < words) {
        earlier[w] = below ? nearest : last;
        counts[w] = so_far - __popc(word);
      }
      if (used) last = shuffle(own, 31 - __clz(used));
      total = shuffle(so_far, 31);
    }
  }

  DEVICE void index_backwards() {
    int first = len;
    for (int w = (words - 1) / 32 * 32 + lane_index(); w >= 0; w -= 32) {
      u32 word = w < words ? bits[w] : 0;
      int own = 32 * w + __ffs(word) - 1;
      u32 used = ballot(word != 0);
      u32 above = used & (~1u << lane_index());
      int nearest = shuffle(own, max(__ffs(above) - 1, 0));
      if (w < words) later[w] = above ? nearest : first;
      if (used) first = shuffle(own, __ffs(used) - 1);
    }
  }
};

// The lower median, found a byte at a time in the values' bits. It takes 4112 bytes.
struct Median {
  // The key of a value that is left out.
  static constexpr u32 ABSENT = 0xffffffffu;
  static constexpr u32 NAN_KEY = 0xfffffffeu;

  // The keys that a thread loads before it counts one, so that the loads overlap.
  static constexpr int AHEAD = 8;

  // A number that is ordered as the floats are.
  static DEVICE u32 key(float value) {
    u32 bits = __float_as_uint(value);
    return value != value ? NAN_KEY : bits >> 31 ? ~bits : bits | 1u << 31;
  }

  // The places in `state`.
  enum { LEFT_OUT, NANS, FOUND, RANK };
  Span<int> histograms;
  Span<int> state;

  DEVICE explicit Median(Shared& shared) {
    histograms = shared.take<int>(4 * 256);
    state = shared.take<int>(4);
  }

  // Of the values whose keys are `key_at(0)` to `key_at(count - 1)`; NaN if one is NaN, or if all
  // are absent. It begins with a barrier.
  template <class Key>
  DEVICE float of(int count, Key key_at) {
    for (int i = threadIdx.x; i < 4 * 256; i += THREADS) histograms[i] = 0;
    if (threadIdx.x < 4) state[threadIdx.x] = 0;
    __syncthreads();
    u32 found = 0;
    for (int pass = 0; pass < 4; pass++) {
      int shift = 24 - 8 * pass;
      Span<int> bins = histograms.part(256 * pass, 256);
      for (int first = threadIdx.x; first < count; first += AHEAD * THREADS) {
        u32 keys[AHEAD];
#pragma unroll
        for (int k = 0; k < AHEAD; k++) keys[k] = key_at(min(first + k * THREADS, count - 1));
#pragma unroll
        for (int k = 0; k < AHEAD; k++) {
          if (first + k * THREADS >= count) break;
          if (keys[k] >= NAN_KEY) {
            if (pass == 0) atomicAdd(&state[keys[k] == ABSENT ? LEFT_OUT : NANS], 1);
          } else if ((keys[k] ^ found) >> shift >> 8 == 0) {
            atomicAdd(&bins[keys[k] >> shift & 255], 1);
          }
        }
      }
      __syncthreads();
      if (state[NANS] > 0 || state[LEFT_OUT] == count) return not_a_number();
      if (warp_index() == 0) {
        choose(bins, pass == 0 ? (count - state[LEFT_OUT] - 1) / 2 : state[RANK]);
      }
      __syncthreads();
      found |= (u32)state[FOUND] << shift;
    }
    return __uint_as_float(found >> 31 ? found ^ 1u << 31 : ~found);
  }

 private:
  // Finds the bin that holds the value of this rank, and its rank there. A lane has 8 bins.
  DEVICE void choose(Span<int> bins, int rank) {
    int own = 0;
    for (int k = 0; k < 8; k++) own += bins[8 * lane_index() + k];
    rank -= running_total(own) - own;
    if (rank < 0 || rank >= own) return;
    int bin = 8 * lane_index();
    for (; rank >= bins[bin]; bin++) rank -= bins[bin];
    state[FOUND] = bin;
    state[RANK] = rank;
  }
};
