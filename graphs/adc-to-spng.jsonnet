// Turns ADC waveforms into charge.
//
//   wcflow run adc-to-spng.jsonnet -A input=adc.npz -A detname=pdhd-data -A tpcid=all
//
// `tpcid` is an anode, a list of them, or `all`. `tag` chooses among the input's tags.
// `gain` (mV/fC) and `shaping` (µs) replace the detector's. `bad` lists channels, or names a file.
// `roi` says how regions of interest are found: `adaptive` needs no model, `hybrid` has a model on
// U and V, and `model` and `threshold` are Wire-Cell's recipes.
// `output_tags=gauss,wiener` writes the images of OmnibusSigProc in place of one untagged image.
// `half_precision` runs the model in 16 bits, where the hardware gains by it.
// Without an input it simulates `events` events of `nticks` ticks.

local wc = import 'wcflow.libsonnet';

function(
  input='',
  output='spng.npz',
  detname=if input == '' then 'generated' else 'pdhd',
  tpcid=0,
  device='cpu',
  model='',
  roi=if model == '' then 'adaptive' else 'model',
  remove_coherent=false,
  events=1,
  nticks=6000,
  seed=0,
  tag='',
  gain=null,
  shaping=null,
  bad='',
  output_tags='',
  half_precision=false,
)
  local recipe = wc.choice('roi', roi, ['adaptive', 'hybrid', 'model', 'threshold']);
  assert model != '' || !std.member(['hybrid', 'model'], recipe) :
         'roi=%s needs a TorchScript file: pass -A model=FILE' % recipe;
  local tpcs = (import 'detectors.libsonnet').tpcs(detname, tpcid, gain, shaping);
  local count = std.length(tpcs);
  local merge(name) = if count > 1 then wc.fanin('MergeFrames', name, count);
  local input_tags = wc.words(tag);
  local written = wc.words(output_tags);

  local simulate(index, tpc) =
    local sim = (import 'simulation.libsonnet')(tpc, wc.number('seed', seed), wc.number('nticks', nticks));
    wc.pipeline([sim.tracks({ events: wc.number('events', events), stream: index }), sim.drift, sim.adc()]);
  local source =
    if input == '' then wc.pipeline([wc.beside(std.mapWithIndex(simulate, tpcs)), merge('adc')])
    else wc.source('FrameSource', input, { inname: input, tags: input_tags, only_tag: true });

  local is_list = !std.isString(bad) || std.stripChars(bad, '0123456789,-[] ') == '';
  local mask_bad =
    if is_list then wc.node('MaskChannels', '', { channels: if std.isNumber(bad) then [bad] else bad })
    else wc.node('MaskChannels', '', { filename: bad });

  local process(tpc) = (import 'recipes.libsonnet')(tpc, {
    roi: recipe,
    model: model,
    half_precision: wc.flag('half_precision', half_precision),
    device: device,
    remove_coherent: wc.flag('remove_coherent', remove_coherent),
    has_bad: bad != '',
    output_tags: written,
  });

  local anodes = [tpc.anode for tpc in tpcs];
  wc.main(wc.pipeline([
    source,
    if bad != '' then mask_bad,
    wc.node('SplitAnodes', '', { anodes: [anode.id for anode in anodes], tags: input_tags }, anodes, outputs=count),
    wc.beside(std.map(process, tpcs)),
    merge('signal'),
    (import 'spng.libsonnet')(tpcs[0], device).sink(output, written),
  ]))
