// One anode of adc-to-spng.jsonnet: from a frame of ADC counts to a frame of charge.
// `options` has that graph's `roi`, `model`, `device`, `remove_coherent` and `output_tags`, and
// `has_bad`, which says that it was given bad channels.

local wc = import 'wcflow.libsonnet';

local views = [0, 1, 2];

// The time filter of an output tag, which may end in a number as Wire-Cell's do: `gauss0`.
local filter_of(tag) = wc.choice('output_tags', std.rstripChars(tag, '0123456789'), ['gauss', 'wiener']);

function(tpc, options)
  local roi = options.roi;
  local is_wire_cell = roi == 'model' || roi == 'threshold';
  local spng = (import 'spng.libsonnet')(tpc, options.device, is_wire_cell);
  local adaptive = (import 'adaptive.libsonnet')(tpc, spng);
  local conditioning = (import 'conditioning.libsonnet')(tpc);
  local is_adaptive(view) = roi == 'adaptive' || (roi == 'hybrid' && view == 2);

  local tensors = wc.pipeline([
    if is_wire_cell then conditioning.plain(options.remove_coherent, options.has_bad)
    else conditioning.repair(options.remove_coherent),
    spng.to_tensors,
  ]);
  // Later stages name the ports that they read. The stages before them are listed once, at the end.
  local scales = [(if is_adaptive(view) then adaptive else spng).channel_scales[view] for view in views];
  local deconvolved = wc.pipeline([wc.port(tensors), spng.decon(scales, flat=!is_wire_cell)]);
  local decon(view) = wc.port(deconvolved, view);

  local tight = [wc.pipeline([decon(view), spng.tight_roi(view)]) for view in views];
  local cells = wc.pipeline([wc.beside(tight), spng.cell_views]);
  local by_model(view) = wc.pipeline([
    wc.beside([wc.pipeline([decon(view), spng.dense(view)]), wc.output(cells, view)]),
    spng.model_roi(view, options.model, std.get(options, 'half_precision', false)),
  ]);
  local grown = adaptive.regions(std.map(decon, views), std.filter(is_adaptive, views));
  local regions = [
    if is_adaptive(view) then grown[view] else if roi == 'threshold' || view == 2 then tight[view] else by_model(view)
    for view in views
  ];

  local charge(view, filter) =
    if is_adaptive(view) then adaptive.charge(view, decon(view), wc.port(regions[view]), filter)
    else spng.charge(view, decon(view), wc.port(regions[view]), filter);
  local image(tag) =
    local filter = filter_of(tag);
    {
      tag: tag,
      label: spng.charge_tag(filter),
      traces: [wc.pipeline([charge(view, filter), spng.whole_electrons(view, filter)]) for view in views],
      summaries: [wc.pipeline([decon(view), spng.noise(view)]) for view in views if filter == 'wiener'],
    };
  local untagged = { tag: '', label: 'signal', traces: [charge(view, 'gauss') for view in views], summaries: [] };
  local images = if options.output_tags == [] then [untagged] else std.map(image, options.output_tags);

  local frame = wc.pipeline([
    spng.images_to_frame(wc.port(tensors), images),
    if !is_wire_cell || options.has_bad then conditioning.zero_masked,
  ]);
  wc.beside([tensors, deconvolved] + regions + [frame]) { inputs: tensors.inputs, outputs: frame.outputs }
