// Inversion, as in batch.rs and elimination.rs. A thread has one pixel at a time, and all follow
// the same elimination pattern. Pixels near the cut-off are only flagged, for the host to solve.
#include "gpu.h"

struct Step {
  int date;
  int first_entry;
  int end_entry;
  int first_target;
};

struct Pattern {
  In<Step> steps;
  In<int> neighbours;
  In<int> targets;
  // The entry of each link.
  In<int> entries;
  int entry_count;
};

struct alignas(8) Link {
  int first, second;
};

enum Weighting { UNWEIGHTED, COHERENCE, FISHER, VARIANCE, DEVIATION, GIVEN };
enum MaskRule { NO_MASK, NON_ZERO, AT_LEAST, AT_MOST };

// The fields of `Rules` and the constants of `Weighting`.
struct Rules {
  In<float> reference;
  In<float> medians;
  In<float> variance_roots;
  double grid_first;
  double grid_last;
  double grid_step;
  double looks;
  double max_coherence;
  double min_redundancy;
  double scale;
  float least_coherence;
  float least_deviation;
  float unknown_deviation;
  float threshold;
  int weighting;
  int mask;
  int is_phase;
  int zero_is_gap;
};

// The fields of `Problem`.
struct Network {
  // The pairs, and then the links of the norm.
  In<Link> links;
  In<double> norm;
  In<double> row_squares;
  Pattern pattern;
  Pattern shifted;
  double margin;
  double cutoff;
  int dates;
  int pairs;
  int exempt;
  int never_cut;
  // The fewest pairs at any date but the exempt one, when no pair is missing.
  int full_redundancy;
};

struct Inversion {
  // (pair, pixel); the second and third only if the rules use them.
  In<float> observations;
  In<float> weight_source;
  In<float> mask;
  In<u8> wanted;
  // The factors that serve every pixel with no weights and no gap.
  Out<double> complete;
  // (3 * dates + entries, thread)
  Out<double> scratch;
  Out<float> series;
  Out<float> quality;
  Out<float> count;
  Out<u8> is_cut;
  Network network;
  Rules rules;
  i64 pixels;
  // Whether the block's shared memory holds its pixels' series, in place of the scratch.
  i64 shares_series;
};

// One pixel's numbers in an array that has the pixels innermost.
struct Column {
  Span<double> numbers;
  int stride;

  DEVICE double& operator[](int index) const { return numbers[(i64)index * stride]; }
  DEVICE Column from(int index) const { return {numbers.from((i64)index * stride), stride}; }
  DEVICE void clear(int count) const {
    for (int i = 0; i < count; i++) (*this)[i] = 0;
  }
};

// One over each step's pivot, and then the entries: first the weights, later their ratios.
struct Factors {
  Column inverses;
  Column ratios;

  DEVICE Factors(Column all, int dates) : inverses(all), ratios(all.from(dates)) {}

  // Gives the number of pivots that are not positive: with positive weights, of subsets.
  DEVICE int factorise(const Pattern& pattern, int dates) const {
    int roots = 0;
    for (int turn = 0; turn < dates; turn++) {
      Step step = pattern.steps[turn];
      double pivot = 0;
      for (int i = step.first_entry; i < step.end_entry; i++) pivot += ratios[i];
      double inverse = pivot != 0 ? 1 / pivot : 0;
      roots += !(pivot > 0);
      inverses[turn] = inverse;
      int target = step.first_target;
      for (int i = step.first_entry; i < step.end_entry; i++) {
        double ratio = ratios[i] * inverse;
        ratios[i] = ratio;
        for (int j = i + 1; j < step.end_entry; j++) {
          ratios[pattern.targets[target++]] += ratio * ratios[j];
        }
      }
    }
    return roots;
  }

  // Turns a right-hand side into a solution that is 0 at one date of each subset.
  DEVICE void solve(const Pattern& pattern, int dates, Column x) const {
    for (int turn = 0; turn < dates; turn++) {
      Step step = pattern.steps[turn];
      double own = x[step.date];
      for (int i = step.first_entry; i < step.end_entry; i++) {
        x[pattern.neighbours[i]] += ratios[i] * own;
      }
    }
    for (int turn = dates - 1; turn >= 0; turn--) {
      Step step = pattern.steps[turn];
      double own = x[step.date] * inverses[turn];
      for (int i = step.end_entry - 1; i >= step.first_entry; i--) {
        own += ratios[i] * x[pattern.neighbours[i]];
      }
      x[step.date] = own;
    }
  }
};

// A pair's observation, or NaN for a gap, from its value `y` and that of the mask, `q`.
DEVICE float observe(const Rules& rules, int pair, float y, float q) {
  if (y != 0) y -= rules.reference[pair];
  bool stays = isfinite(y) && (y != 0 || !rules.zero_is_gap);
  if (rules.mask != NO_MASK) {
    if (isnan(q)) q = 0;
    if (rules.mask == NON_ZERO) stays &= q != 0;
    if (rules.mask == AT_LEAST) stays &= q >= rules.threshold;
    if (rules.mask == AT_MOST && q > rules.threshold) {
      stays &= q <= 5 * rules.threshold && fabs(y - rules.medians[pair]) / (q + 1e-5f) >= 10;
    }
  }
  return stays ? y : not_a_number();
}

// The square root of a weight, from a value of the dataset.
DEVICE float root_of(const Rules& rules, float value) {
  double coherence = fmax(value, rules.least_coherence);
  switch (rules.weighting) {
    case COHERENCE:
      return (float)sqrt(coherence);
    case FISHER: {
      double c = fmin(coherence, rules.max_coherence);
      return (float)sqrt(2 * rules.looks * (c * c) / (1 - c * c));
    }
    case VARIANCE: {
      double steps = (fmin(coherence, rules.grid_last) - rules.grid_first) / rules.grid_step;
      return rules.variance_roots[(int)steps];
    }
    case DEVIATION:
      return 1 / fmax(isnan(value) ? rules.unknown_deviation : value, rules.least_deviation);
    default:
      return isfinite(value) ? value : 0;
  }
}

DEVICE double weight_of(const Rules& rules, float source) {
  if (rules.weighting == UNWEIGHTED) return 1;
  double root = root_of(rules, source);
  return root * root;
}

struct Pixel {
  const Inversion& p;
  const Network& network;
  i64 index;
  Column series;
  Column spare;
  Column own_factors;
  int count = 0;
  // A bound on the largest squared singular value, and the smallest weight.
  double bound = 0;
  double least = infinity();

  DEVICE Pixel(const Inversion& p, i64 index, Column series, Column scratch)
      : p(p),
        network(p.network),
        index(index),
        series(series),
        spare(scratch.from(p.network.dates)),
        own_factors(scratch.from(2 * p.network.dates)) {}

  DEVICE Factors factors() const { return Factors(own_factors, network.dates); }

  // Calls `work(pair, y, source)` for each observation, with the source of its weight. Several are
  // loaded first, so that the loads overlap.
  template <class Work>
  DEVICE void each_observation(Work work) const {
    constexpr int AHEAD = 6;
    bool is_weighted = p.rules.weighting != UNWEIGHTED;
    for (int first = 0; first < network.pairs; first += AHEAD) {
      float y[AHEAD], q[AHEAD], source[AHEAD];
#pragma unroll
      for (int k = 0; k < AHEAD; k++) {
        i64 at = min(first + k, network.pairs - 1) * p.pixels + index;
        y[k] = p.observations[at];
        q[k] = p.rules.mask != NO_MASK ? p.mask[at] : 0;
        source[k] = is_weighted ? p.weight_source[at] : 0;
      }
#pragma unroll
      for (int k = 0; k < AHEAD; k++) {
        if (first + k >= network.pairs) break;
        float own = observe(p.rules, first + k, y[k], q[k]);
        if (!isnan(own)) work(first + k, own, source[k]);
      }
    }
  }

  // Counts the observations and makes the right-hand side; with `weighs`, the entries too.
  DEVICE void read(bool weighs) {
    series.clear(network.dates);
    if (weighs) factors().ratios.clear(network.pattern.entry_count);
    each_observation([&](int pair, float y, float source) {
      double weight = weight_of(p.rules, source);
      count++;
      series[network.links[pair].first] -= y * weight;
      series[network.links[pair].second] += y * weight;
      if (!weighs) return;
      factors().ratios[network.pattern.entries[pair]] += weight;
      bound += weight * network.row_squares[pair];
      if (weight > 0) least = fmin(least, weight);
    });
  }

  // Whether every date but the exempt one has enough observations.
  DEVICE bool is_solvable() const {
    if (count == 0) return false;
    int most_lost = network.pairs - count;
    if (max(network.full_redundancy - most_lost, 0) >= p.rules.min_redundancy) return true;
    spare.clear(network.dates);
    each_observation([&](int pair, float, float) {
      spare[network.links[pair].first] += 1;
      spare[network.links[pair].second] += 1;
    });
    for (int date = 0; date < network.dates; date++) {
      if (date != network.exempt && !(spare[date] >= p.rules.min_redundancy)) return false;
    }
    return true;
  }

  // Makes each pair's entry `change` of its weight.
  template <class Change>
  DEVICE void weigh(const Pattern& pattern, Change change) const {
    factors().ratios.clear(pattern.entry_count);
    each_observation([&](int pair, float, float source) {
      factors().ratios[pattern.entries[pair]] += change(weight_of(p.rules, source));
    });
  }

  // Adds the links of the norm, with their weights times `factor`, and factorises.
  DEVICE int factorise_with_norm(double factor) const {
    for (int k = 0; k < network.dates - 1; k++) {
      factors().ratios[network.shifted.entries[network.pairs + k]] += factor * network.norm[k];
    }
    return factors().factorise(network.shifted, network.dates);
  }

  // Whether it fails both tests that problem.rs describes.
  DEVICE bool may_be_cut(int subsets) const {
    if (network.never_cut || !(bound * network.margin >= least)) return false;
    weigh(network.shifted, [](double weight) { return weight; });
    return factorise_with_norm(-network.cutoff * network.cutoff * bound) != subsets;
  }

  // Shifts the subsets so that the norm is smallest. The shifts solve the network of the norm,
  // with the pairs as rigid links. Elimination subtracts nothing, so their weight costs no digits.
  DEVICE void line_up() const {
    weigh(network.shifted, [](double weight) { return weight > 0 ? 1e40 : 0.0; });
    factorise_with_norm(1);
    spare.clear(network.dates);
    for (int k = 0; k < network.dates - 1; k++) {
      Link link = network.links[network.pairs + k];
      double pull = network.norm[k] * (series[link.second] - series[link.first]);
      spare[link.first] += pull;
      spare[link.second] -= pull;
    }
    factors().solve(network.shifted, network.dates, spare);
    for (int date = 0; date < network.dates; date++) series[date] += spare[date];
  }

  // The temporal coherence of phase, or the length of the misfits of offsets.
  DEVICE double quality() const {
    Complex<double> sum = {0, 0};
    each_observation([&](int pair, float y, float) {
      double misfit = y - (series[network.links[pair].second] - series[network.links[pair].first]);
      if (p.rules.is_phase) {
        double turns = misfit * 0.15915494309189535;
        float c, s;
        cos_sin((float)(turns - rint(turns)), c, s);
        sum = {sum.re + c, sum.im + s};
      } else {
        sum.re += misfit * misfit;
      }
    });
    if (!p.rules.is_phase) return sqrt(sum.re);
    // The fast sine could take a perfect fit a little over 1.
    double coherence = sqrt(sum.re * sum.re + sum.im * sum.im) / count;
    return coherence > 1 ? 1 : coherence;
  }

  DEVICE void skip() const {
    for (int date = 0; date < network.dates; date++) p.series[date * p.pixels + index] = 0;
    p.quality[index] = p.rules.is_phase ? 0 : not_a_number();
    p.count[index] = 0;
    p.is_cut[index] = false;
  }

  DEVICE void invert() {
    if (!p.wanted[index]) return skip();
    bool is_weighted = p.rules.weighting != UNWEIGHTED;
    bool may_share = !is_weighted && network.never_cut;
    read(!may_share);
    if (!is_solvable()) return skip();

    bool shares = may_share && count == network.pairs;
    if (may_share && !shares) weigh(network.pattern, [](double weight) { return weight; });
    int subsets = shares ? (int)p.complete[0] : factors().factorise(network.pattern, network.dates);
    Column used = shares ? Column{p.complete.from(1), 1} : own_factors;
    Factors(used, network.dates).solve(network.pattern, network.dates, series);
    bool is_cut = may_be_cut(subsets);
    if (subsets > 1 && !is_cut) line_up();

    for (int date = 0; date < network.dates; date++) {
      p.series[date * p.pixels + index] = (float)(series[date] * p.rules.scale);
    }
    bool has_quality = p.rules.is_phase || is_weighted || (subsets == 1 && count >= network.dates);
    p.quality[index] = has_quality ? (float)quality() : not_a_number();
    p.count[index] = count;
    p.is_cut[index] = is_cut;
  }
};

// One thread fills `complete`: the number of subsets, and then the factors.
KERNEL(factorise_complete, Inversion, 1) {
  if (thread_index() > 0) return;
  const Pattern& pattern = p.network.pattern;
  Factors factors({p.complete.from(1), 1}, p.network.dates);
  factors.ratios.clear(pattern.entry_count);
  for (int pair = 0; pair < p.network.pairs; pair++) factors.ratios[pattern.entries[pair]] += 1;
  p.complete[0] = factors.factorise(pattern, p.network.dates);
}

KERNEL(invert_pixels, Inversion, 4) {
  int threads = gridDim.x * THREADS;
  Column scratch = {p.scratch.from(thread_index()), threads};
  Column series = scratch;
  if (p.shares_series) {
    series = {Shared().take<double>(p.network.dates * THREADS).from(threadIdx.x), THREADS};
  }
  for (i64 pixel = thread_index(); pixel < p.pixels; pixel += threads) {
    Pixel(p, pixel, series, scratch).invert();
  }
}
