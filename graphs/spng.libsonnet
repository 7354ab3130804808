// The stages of SPNG signal processing, for one anode of detectors.libsonnet.
// A view is 0, 1 or 2, for U, V and W.

local wc = import 'wcflow.libsonnet';

local lowpass(scale, power=2) = { kind: 'lowpass', scale: scale, power: power };
local highpass(scale) = { kind: 'highpass', scale: scale };

local wiener = [lowpass(148.788 * wc.kHz, 3.76194), lowpass(159.6568 * wc.kHz, 4.36125), lowpass(136.23 * wc.kHz, 3.35324)];
local time_filters(view) = {
  gauss: [lowpass(120 * wc.kHz)],
  wiener: [wiener[view]] + (if view < 2 then [highpass(80 * wc.kHz)] else []),
  dnnroi: [wiener[view], highpass(2 * wc.kHz)],
};

// Regions of interest are found at a quarter of the ticks.
local rebin = 4;

function(tpc, device) {
  local spng = self,
  local anode = tpc.anode,
  local named(view, stage) = 'uvw'[view] + '_' + stage,
  local node(type, name, data={}, uses=[], inputs=1) = wc.node(type, name, data { device: device }, uses, inputs),
  local transform(view, stage, operations) = node('Transform', named(view, stage), { operations: operations }),
  local unpack(name, selections) = wc.node('TensorUnpacker', name, { selections: selections }, outputs=std.length(selections)),

  view_node(view):: function(type, stage, data, inputs=1) node(type, named(view, stage), data, [], inputs),

  // Wire-Cell's low-pass across channels, by view, in cycles per channel.
  channel_scales:: [0.42314218766081724, 0.42314218766081724, 5.641895835477563],

  to_tensors:: wc.node('FrameToTdm', '', {
    anode: anode.id,
    rules: [{ groups: [{ wpids: group.wpids } for group in tpc.groups] }],
  }, [anode]),

  local deconvolve(group, channel_scale) =
    local name = 'uvw'[group.view];
    local response = wc.component('ResponseKernel', name, {
      field_response: tpc.field.id,
      elec_response: tpc.elec.id,
      elec_duration: 50 * wc.us,
      plane_index: group.view,
      period: tpc.tick,
      scale: -tpc.counts_per_volt,
    }, [tpc.field, tpc.elec]);
    local filter = wc.component('FilterKernel', name + '_channels', {
      axis: [{ filters: [lowpass(channel_scale)], period: 1, ignore_baseline: false }, {}],
    });
    local kernel = wc.component('DeconKernel', name, { filter: filter.id, response: response.id }, [filter, response]);
    node('KernelConvolve', group.name + '_decon', {
      kernel: kernel.id,
      faster: true,
      axis: [{ cyclic: group.cyclic, crop: -2 }, { baseline: true }],
      tag: 'decon',
    }, [kernel]),

  // From the set of to_tensors to one deconvolved image per view.
  decon(channel_scales)::
    local count = std.length(tpc.groups);
    local groups = unpack('groups', [{ datapath: '.*/groups/%d/traces' % i } for i in std.range(0, count - 1)]);
    local view(index) =
      local parts = [
        wc.pipeline([wc.output(groups, i), deconvolve(tpc.groups[i], channel_scales[index])])
        for i in std.range(0, count - 1)
        if tpc.groups[i].view == index
      ];
      local n = std.length(parts);
      local join = node('Reduce', named(index, 'faces'), { operation: 'cat', dim: -2, multiplicity: n }, inputs=n);
      if n == 1 then parts[0] else wc.pipeline([wc.beside(parts), join]);
    wc.beside(std.map(view, [0, 1, 2])) { inputs: groups.inputs },

  // Filters a deconvolved image along ticks, and cuts it to the frame's length.
  filter(view, tag)::
    local kernel = wc.component('FilterKernel', named(view, tag), {
      axis: [{}, { filters: time_filters(view)[tag], period: tpc.tick }],
    });
    node('KernelConvolve', named(view, tag), {
      kernel: kernel.id,
      axis: [{ dft: false, padding: 'none' }, { padding: 'none', roll: 128, crop_to: 'nticks' }],
      tag: tag,
    }, [kernel]),

  // From a deconvolved image to where it stands out of the noise.
  tight_roi(view):: wc.pipeline([
    spng.filter(view, 'wiener'),
    node('Resampler', named(view, 'tight'), { ratio: 1 / rebin }),
    node('Threshold', named(view, 'tight'), { nominal: 1, rms_nsigma: [3, 3, 5][view], tag: 'tight' }),
  ]),

  // From the three tight ROIs to where, in U and in V, the other two views agree.
  cell_views:: wc.pipeline([
    wc.fanin('TensorPacker', 'tight', 3),
    node('CellViews', '', {
      anode: anode.id,
      view_wpids: [std.flattenArrays([g.wpids for g in tpc.groups if g.view == view]) for view in [0, 1, 2]],
    }, [anode]),
    unpack('cell_views', [{ index: 0 }, { index: 1 }]),
  ]),

  // From a deconvolved image to the model's first input image.
  dense(view):: wc.pipeline([
    spng.filter(view, 'dnnroi'),
    node('Rebinner', named(view, 'dense'), { factor: rebin, norm: 'maximum', pad: true }),
    transform(view, 'dense', [{ operation: 'scale', scalar: 0.00025 }, { operation: 'unsqueeze', dims: [0] }]),
  ]),

  // From that image and the view's cell images to the model's ROI.
  model_roi(view, filename)::
    local model = wc.component('TensorForwardTS', '', { ts_filename: filename });
    local transpose = { operation: 'transpose', dims: [-2, -1] };
    wc.pipeline([
      node('Reduce', named(view, 'images'), { operation: 'cat', dim: 0 }, inputs=2),
      transform(view, 'to_model', [transpose]),
      node('TensorForward', named(view, 'roi'), { forward: model.id, nbatch: 1 }, [model]),
      node('Threshold', named(view, 'roi'), { nominal: 0.5, tag: 'roi' }),
      transform(view, 'from_model', [transpose, { operation: 'squeeze', dims: [1, 0] }]),
    ]),

  unbin(view):: node('Rebinner', named(view, 'roi'), { factor: -rebin, norm: 'maximum', crop_to: 'nticks' }),

  // From a deconvolved image and an ROI to the charge in it.
  signal(view):: wc.pipeline([
    wc.beside([spng.filter(view, 'gauss'), spng.unbin(view)]),
    node('Reduce', named(view, 'masked'), { operation: 'mul' }, inputs=2),
    node('Rebaseliner', named(view, 'signal'), { tag: 'signal' }),
  ]),

  // From the set of to_tensors, for its channels and times, and the three signals to a frame.
  to_frame(tensors, signals):: wc.pipeline([
    wc.beside([tensors, wc.pipeline([wc.beside(signals), wc.fanin('TensorPacker', 'signals', 3)])]),
    wc.fanin('FaninTensorSets', '', 2),
    wc.node('TdmToFrame', '', { frame: {}, tagged_traces: [{ traces: { tag: 'signal' }, chids: {} }], chmasks: {} }),
  ]),
}
