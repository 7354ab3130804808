// The stages of SPNG signal processing, for one anode of detectors.libsonnet.
// A view is 0, 1 or 2, for U, V and W.
// `as_wire_cell` keeps the numbers of Wire-Cell's SPNG, in place of the detector's own filters and time.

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

function(tpc, device, as_wire_cell=true) {
  local spng = self,
  local anode = tpc.anode,
  local named(view, stage) = 'uvw'[view] + '_' + stage + tpc.suffix,
  local name = std.lstripChars(tpc.suffix, '_'),
  local node(type, name, data={}, uses=[], inputs=1) = wc.node(type, name, data { device: device }, uses, inputs),
  local transform(view, stage, operations) = node('Transform', named(view, stage), { operations: operations }),
  local unpack(name, selections) = wc.node('TensorUnpacker', name + tpc.suffix, { selections: selections }, outputs=std.length(selections)),

  view_node(view):: function(type, stage, data, inputs=1) node(type, named(view, stage), data, [], inputs),

  // A view's plane of the field response, for the keys that depend on whether it collects charge.
  plane(view):: { field_response: tpc.field.id, plane_index: view },

  local by_plane(view, name, induction, collection) = wc.component('KernelByPlane', name, {
    plane: spng.plane(view),
    induction: induction.id,
    collection: collection.id,
  }, [tpc.field, induction, collection]),

  // Wire-Cell's low-pass across channels, by view, in cycles per channel.
  channel_scales:: [0.42314218766081724, 0.42314218766081724, 5.641895835477563],

  to_tensors:: wc.node('FrameToTdm', name, {
    anode: anode.id,
    any_anode: tpc.by_rank,
    masked: ['bad'],
    rules: [{ groups: [{ wpids: group.wpids } for group in tpc.groups] }],
  }, [anode]),

  local deconvolve(group, channel_scale, flat) =
    local view = group.view;
    local name = 'uvw'[view] + tpc.suffix;
    local is_fixed = std.isNumber(channel_scale);
    local response = wc.component('ResponseKernel', name, {
      field_response: tpc.field.id,
      elec_response: tpc.elec.id,
      elec_duration: 50 * wc.us,
      plane_index: view,
      period: tpc.tick,
      scale: -tpc.counts_per_volt,
      collects: if is_fixed then view == 2,
    }, [tpc.field, tpc.elec]);
    local across(stage, scale) = wc.component('FilterKernel', named(view, stage), {
      axis: [{ filters: [lowpass(scale)], period: 1, ignore_baseline: false }, {}],
    });
    local filter =
      if is_fixed then across('channels', channel_scale)
      else by_plane(
        view,
        named(view, 'channels'),
        across(if view < 2 then 'channels' else 'induction', channel_scale.induction),
        across(if view < 2 then 'collection' else 'channels', channel_scale.collection),
      );
    local kernel = wc.component('DeconKernel', name, {
      filter: filter.id,
      response: response.id,
      floor: if !is_fixed then channel_scale.floor,
    }, [filter, response]);
    node('KernelConvolve', group.name + '_decon' + tpc.suffix, {
      kernel: kernel.id,
      faster: true,
      axis: [{ cyclic: group.cyclic, crop: -2 }, { baseline: !flat }],
      tag: 'decon',
    }, [kernel]),

  // From the set of to_tensors to one deconvolved image per view. Each of `channel_scales` is a
  // number, or `{induction, collection, floor}`. `flat` says that the traces have no pedestal.
  decon(channel_scales, flat=false)::
    local count = std.length(tpc.groups);
    local groups = unpack('groups', [{ datapath: '.*/groups/%d/traces' % i } for i in std.range(0, count - 1)]);
    local view(index) =
      local parts = [
        wc.pipeline([wc.output(groups, i), deconvolve(tpc.groups[i], channel_scales[index], flat)])
        for i in std.range(0, count - 1)
        if tpc.groups[i].view == index
      ];
      local n = std.length(parts);
      local join = node('Reduce', named(index, 'faces'), { operation: 'cat', dim: -2, multiplicity: n }, inputs=n);
      if n == 1 then parts[0] else wc.pipeline([wc.beside(parts), join]);
    wc.beside(std.map(view, [0, 1, 2])) { inputs: groups.inputs },

  local along(view, stage, filters) = wc.component('FilterKernel', named(view, stage), {
    axis: [{}, { filters: filters, period: tpc.tick }],
  }),
  // Wire-Cell's SPNG shows charge one tick before its OmnibusSigProc does.
  local delay = tpc.delay('charge', earlier=if as_wire_cell then 1 else 0),
  local convolve(view, stage, kernel) = node('KernelConvolve', named(view, stage), {
    kernel: kernel.id,
    axis: [{ dft: false, padding: 'none' }, { padding: 'none', delay: delay.id, crop_to: 'nticks' }],
    tag: stage,
  }, [kernel, delay]),

  // Filters a deconvolved image along ticks, and cuts it to the frame's length.
  filter(view, tag):: convolve(view, tag, along(view, tag, time_filters(view)[tag])),

  // One of the detector's filters, of which the third is for the plane that collects.
  local of_detector(view, stage, filters, induction_only=[]) = by_plane(
    view,
    named(view, stage),
    along(view, stage + '_induction', [filters[std.min(view, 1)] { kind: 'lowpass' }] + induction_only),
    along(view, stage + '_collection', [filters[2] { kind: 'lowpass' }]),
  ),

  // Likewise, to the image whose charge is written: `filter` is 'gauss' or 'wiener'.
  shown(view, filter)::
    if filter == 'wiener' then convolve(view, 'wide', of_detector(view, 'wide', tpc.filters.wiener))
    else convolve(view, 'gauss', along(view, 'gauss', [lowpass(tpc.filters.gauss)])),

  // The metadata's tag for the charge through that filter.
  charge_tag(filter):: { gauss: 'signal', wiener: 'wiener_signal' }[filter],

  // From a deconvolved image to each channel's noise, as OmnibusSigProc measures it.
  noise(view):: wc.pipeline([
    convolve(view, 'tight_lf', of_detector(view, 'tight_lf', tpc.filters.tight, [highpass(tpc.filters.tight_highpass)])),
    node('ChannelNoise', named(view, 'noise'), { tag: 'noise' }),
  ]),

  whole_electrons(view, filter):: transform(view, filter + '_whole', [{ operation: 'to', dtype: 'int32' }]),

  // From a deconvolved image to where it stands out of the noise.
  tight_roi(view):: wc.pipeline([
    spng.filter(view, 'wiener'),
    node('Resampler', named(view, 'tight'), { ratio: 1 / rebin }),
    node('Threshold', named(view, 'tight'), { nominal: 1, rms_nsigma: [3, 3, 5][view], tag: 'tight' }),
  ]),

  local cells(packer, name, outputs, data={}) = wc.pipeline([
    wc.fanin('TensorPacker', packer + tpc.suffix, 3),
    node('CellViews', std.lstripChars(name + tpc.suffix, '_'), data {
      anode: anode.id,
      view_wpids: [std.flattenArrays([g.wpids for g in tpc.groups if g.view == view]) for view in [0, 1, 2]],
    }, [anode]),
    unpack(if name == '' then 'cell_views' else name, [{ index: index } for index in std.range(0, outputs - 1)]),
  ]),

  // From the three tight ROIs to where, in U and in V, the other two views agree.
  cell_views:: cells('tight', '', 2),

  // Likewise from any regions of the three views, for each of `views`.
  agreement(views):: cells('regions', 'agreement', std.length(views), { out_views: views, partial: true }),

  // From a deconvolved image to the model's first input image.
  dense(view):: wc.pipeline([
    spng.filter(view, 'dnnroi'),
    node('Rebinner', named(view, 'dense'), { factor: rebin, norm: 'maximum', pad: true }),
    transform(view, 'dense', [{ operation: 'scale', scalar: 0.00025 }, { operation: 'unsqueeze', dims: [0] }]),
  ]),

  // From that image and the view's cell images to the model's ROI.
  model_roi(view, filename, half_precision=false)::
    local model = wc.component('TensorForwardTS', '', { ts_filename: filename });
    local transpose = { operation: 'transpose', dims: [-2, -1] };
    wc.pipeline([
      node('Reduce', named(view, 'images'), { operation: 'cat', dim: 0 }, inputs=2),
      transform(view, 'to_model', [transpose]),
      node('TensorForward', named(view, 'roi'), { forward: model.id, nbatch: 1, [if half_precision then 'half_precision']: true }, [model]),
      node('Threshold', named(view, 'roi'), { nominal: 0.5, tag: 'roi' }),
      transform(view, 'from_model', [transpose, { operation: 'squeeze', dims: [1, 0] }]),
    ]),

  unbin(view):: node('Rebinner', named(view, 'roi'), { factor: -rebin, norm: 'maximum', crop_to: 'nticks' }),

  // From a deconvolved image and an ROI to the charge in it.
  signal(view, filter='gauss')::
    local tag = spng.charge_tag(filter);
    wc.pipeline([
      wc.beside([spng.shown(view, filter), spng.unbin(view)]),
      node('Reduce', named(view, if filter == 'gauss' then 'masked' else filter + '_masked'), { operation: 'mul' }, inputs=2),
      node('Rebaseliner', named(view, tag), { tag: tag }),
    ]),

  // The same, with its inputs joined.
  charge(view, decon, regions, filter):: wc.pipeline([wc.beside([decon, regions]), spng.signal(view, filter)]),

  // Writes the traces with these tags; by default, all as one untagged block.
  sink(filename, tags=[])::
    if std.member(['h5', 'hdf', 'hdf5'], std.reverse(std.split(filename, '.'))[0])
    then wc.pipeline([
      wc.node('HDF5FrameTap', filename, { filename: filename, trace_tags: tags, gzip: 1, chunk: 256 }),
      wc.sink('DumpFrames'),
    ])
    else wc.sink('FrameSink', filename, { outname: filename, tags: tags }),

  // From the set of to_tensors, for its channels and times, and the three signals to a frame.
  to_frame(tensors, signals):: spng.images_to_frame(tensors, [{ tag: '', label: 'signal', traces: signals, summaries: [] }]),

  // Likewise for several images. Each has the `tag` that it gets, the `label` in its metadata, and
  // for the three views its `traces` and perhaps its `summaries`.
  images_to_frame(tensors, images)::
    local parts = std.flattenArrays([image.traces + image.summaries for image in images]);
    local tagged(image) = { tag: image.tag, traces: { tag: image.label }, chids: {} }
                          + (if image.summaries != [] then { summaries: { tag: 'noise' } } else {});
    wc.pipeline([
      wc.beside([tensors, wc.pipeline([wc.beside(parts), wc.fanin('TensorPacker', 'signals' + tpc.suffix, std.length(parts))])]),
      wc.fanin('FaninTensorSets', name, 2),
      wc.node('TdmToFrame', name, { frame: {}, tagged_traces: std.map(tagged, images), chmasks: {} }),
    ]),
}
