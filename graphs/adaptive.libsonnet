// Charge from a deconvolved image without a trained model. docs/spng.md gives the reasons.

local wc = import 'wcflow.libsonnet';

local rebin = 4;
local pass(window, seed, grow) = { window: window * wc.us, seed: seed, grow: grow };

// `wires` is the resolution across wires, as a sigma in pitches.
local induction = {
  wires: 0.73,
  finder: { passes: [pass(3000, 5, 2.25), pass(400, 5, 2.5), pass(100, 5.5, 2.5)], channel_margin: 1, reach: 3, wander: 3 },
  baseline: { window: 6 * wc.us, remove_negative: true },
};
local collection = {
  wires: 0.14,
  finder: { passes: [pass(3000, 5, 3), pass(1000, 5, 2.5)], reach: 3 },
  baseline: { window: 1000 * wc.us, remove_negative: true },
};
local settings = [induction, induction, collection];

function(tpc, spng) {
  channel_scales:: [1 / (360 * wc.degree * view.wires) for view in settings],

  // Masked samples add nothing to the deconvolution, and give no charge.
  before:: wc.node('FillMasked', 'adc', { fill: 'baseline' }),
  after:: wc.node('FillMasked', 'signal', { fill: 'zero' }),

  signal(view, decon)::
    local node = spng.view_node(view);
    local gauss = wc.pipeline([decon, spng.filter(view, 'gauss')]);
    local cyclic = [group.cyclic for group in tpc.groups if group.view == view] == [true];
    local regions = wc.pipeline([
      gauss,
      node('Rebinner', 'coarse', { factor: rebin, pad: true }),
      node('RoiFinder', 'roi', settings[view].finder { period: rebin * tpc.tick, cyclic: cyclic, tag: 'roi' }),
      spng.unbin(view),
    ]);
    wc.pipeline([
      wc.beside([gauss, regions]),
      node('RoiBaseline', 'signal', settings[view].baseline { period: tpc.tick, tag: 'signal' }, inputs=2),
    ]),
}
