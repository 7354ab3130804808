// Charge from a deconvolved image without a trained model. docs/spng.md gives the reasons.

local wc = import 'wcflow.libsonnet';

local rebin = 4;
local pass(window, seed, grow) = { window: window * wc.us, seed: seed, grow: grow };
local helped(window, seed, grow, bonus, share=0) = pass(window, seed, grow) { bonus: bonus, share: share };

// A simulation may have no noise to measure. Real detectors have several times this many electrons.
local least_noise = 15 * rebin;

// The first search of each view, which only tells the other two where to look.
local finder = { passes: [pass(1500, 3.5, 2), pass(160, 4.5, 2)], reach: 3, wander: 0.2, min_noise: least_noise };

// Which of these a view gets follows from its field response. `blur`, in pitches, widens the
// detector's filter across channels: a response averaged over each wire's region oversharpens.
local induction = {
  refiner: {
    passes: [
      helped(1200, 4.5, 2, 0.7, 0.2),
      helped(240, 5, 2.25, 0.55, 0.3),
      helped(120, 5, 2.25, 0.5, 0.3),
      helped(24, 6, 2.5, 0.4),
    ],
    channel_margin: 1,
    unconfirmed: 160 * wc.us,
    jump: 6,
  },
  baseline_window: 6 * wc.us,
  blur: 0.33,
};
local collection = {
  refiner: { passes: [helped(1500, 5, 2.5, 0.25), helped(400, 6, 2.5, 0.1)], margin: 2 * wc.us },
  baseline_window: 500 * wc.us,
  blur: 0.18,
};
local faint = {
  refiner: induction.refiner {
    passes: [helped(400, 4.5, 2.25, 0.6, 0.1), helped(100, 5, 2.5, 0.65), helped(40, 6, 2.5, 0.7)],
    margin: 2 * wc.us,
  },
  baseline_window: 30 * wc.us,
};

// A response under this share of a collecting wire's is lost in the noise.
local floor = { share: 0.015, corner: 20 * wc.kHz };

function(tpc, spng) {
  local adaptive = self,
  local period = rebin * tpc.tick,
  local is_cyclic(view) = [group.cyclic for group in tpc.groups if group.view == view] == [true],

  // The low-pass across channels for a resolution in pitches.
  local scale(resolution, blur) = 1 / (360 * wc.degree * std.sqrt(resolution * resolution + blur * blur)),
  // The counts that one collected electron gives in all: the cold electronics' pulse has about this area.
  local counts_per_electron =
    local electronics = { gain: 14 * wc.mV / wc.fC, shaping: 2 * wc.us, postgain: 1 } + tpc.electronics;
    1.27 * electronics.gain * electronics.postgain * electronics.shaping / tpc.tick * tpc.counts_per_volt,

  // For `spng.decon`.
  channel_scales:: std.repeat([{
    induction: scale(tpc.filters.induction, induction.blur),
    collection: scale(tpc.filters.collection, collection.blur),
    floor: { level: floor.share * counts_per_electron, corner: floor.corner * tpc.tick },
  }], 3),

  // For a graph without conditioning.libsonnet: masked samples add nothing, and give no charge.
  before:: wc.node('FillMasked', 'adc' + tpc.suffix, { fill: 'baseline' }),
  after:: wc.node('FillMasked', 'signal' + tpc.suffix, { fill: 'zero' }),

  local coarse(view, decon) = wc.pipeline([
    decon,
    spng.shown(view, 'gauss'),
    spng.view_node(view)('Rebinner', 'coarse', { factor: rebin, pad: true }),
  ]),

  // From the deconvolved images of U, V and W to their regions, at a quarter of the ticks. Only
  // those of the `wanted` views may be used.
  regions(decons, wanted=[0, 1, 2])::
    local first = std.mapWithIndex(function(view, decon) wc.pipeline([
      coarse(view, decon),
      spng.view_node(view)('RoiFinder', 'roi', finder { period: period, cyclic: is_cyclic(view), tag: 'roi' }),
    ]), decons);
    local agreement = wc.pipeline([wc.beside(first), spng.agreement(wanted)]);
    std.mapWithIndex(function(view, decon) wc.pipeline([
      wc.beside([coarse(view, decon), first[view], wc.output(agreement, std.find(view, wanted)[0])]),
      spng.view_node(view)('RoiRefiner', 'refined', induction.refiner {
        plane: spng.plane(view),
        collection: collection.refiner,
        faint: faint.refiner,
        min_jitter: least_noise,
        period: period,
        cyclic: is_cyclic(view),
        tag: 'roi',
      }, inputs=3),
    ]), decons),

  // From a view's deconvolved image and regions to its charge, through the time filter `filter`.
  charge(view, decon, regions, filter='gauss')::
    local tag = spng.charge_tag(filter);
    wc.pipeline([
      wc.beside([wc.pipeline([decon, spng.shown(view, filter)]), wc.pipeline([regions, spng.unbin(view)])]),
      spng.view_node(view)('RoiBaseline', tag, {
        window: induction.baseline_window,
        plane: spng.plane(view),
        collection_window: collection.baseline_window,
        faint_window: faint.baseline_window,
        remove_negative: true,
        period: tpc.tick,
        tag: tag,
      }, inputs=2),
    ]),

  // One view's charge without the help of the others. It needs a steady baseline, and W to collect.
  signal(view, decon)::
    local alone =
      if view == 2 then { passes: [pass(3000, 5, 3), pass(1000, 5, 2.5)], wander: 0 }
      else { passes: [pass(3000, 5, 2.25), pass(400, 5, 2.5), pass(100, 5.5, 2.5)], channel_margin: 1, wander: 3 };
    local keys = finder + alone + { period: period, cyclic: is_cyclic(view), tag: 'roi' };
    adaptive.charge(view, decon, wc.pipeline([coarse(view, decon), spng.view_node(view)('RoiFinder', 'roi', keys)])),
}
