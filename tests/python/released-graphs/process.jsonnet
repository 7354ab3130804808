// Turns one anode's ADC waveforms into charge.
//
//   wcflow run adc-to-spng.jsonnet -A input=adc.npz
//
// `roi` says how regions of interest are found: `model` and `threshold` are Wire-Cell's recipes,
// and `adaptive` needs no model. Without an input it simulates `events` events of `nticks` ticks.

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
)
  assert wc.choice('roi', roi, ['adaptive', 'model', 'threshold']) != 'model' || model != '' :
         'roi=model needs a TorchScript file: pass -A model=FILE';
  local tpc = (import 'detectors.libsonnet').tpc(detname, tpcid);
  local sim = (import 'simulation.libsonnet')(tpc, wc.number('seed', seed), wc.number('nticks', nticks));
  local spng = (import 'spng.libsonnet')(tpc, device);
  local adaptive = (import 'adaptive.libsonnet')(tpc, spng);
  local is_adaptive = roi == 'adaptive';
  local views = [0, 1, 2];

  local tensors = wc.pipeline([
    if input != '' then wc.source('FrameSource', input, { inname: input })
    else wc.pipeline([sim.tracks({ events: wc.number('events', events) }), sim.drift, sim.adc()]),
    if wc.flag('remove_coherent', remove_coherent) then wc.node('RemoveCoherent', '', { groups: tpc.noise_groups }),
    if is_adaptive then adaptive.before,
    spng.to_tensors,
  ]);
  local deconvolved = wc.pipeline([tensors, spng.decon((if is_adaptive then adaptive else spng).channel_scales)]);
  local decon(view) = wc.output(deconvolved, view);

  local tight = [wc.pipeline([decon(view), spng.tight_roi(view)]) for view in views];
  local cells = wc.pipeline([wc.beside(tight), spng.cell_views]);
  local regions(view) =
    if roi == 'threshold' || view == 2 then tight[view]
    else wc.pipeline([
      wc.beside([wc.pipeline([decon(view), spng.dense(view)]), wc.output(cells, view)]),
      spng.model_roi(view, model),
    ]);
  local signal(view) =
    if is_adaptive then adaptive.signal(view, decon(view))
    else wc.pipeline([wc.beside([decon(view), regions(view)]), spng.signal(view)]);

  wc.main(wc.pipeline([
    spng.to_frame(tensors, std.map(signal, views)),
    if is_adaptive then adaptive.after,
    spng.sink(output),
  ]))
