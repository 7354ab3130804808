// Turns one anode's ADC waveforms into charge, as Wire-Cell's job of this name does.
//
//   wcflow run adc-to-spng.jsonnet -A input=adc.npz -A model=roi.ts
//
// Without an input it simulates `events` events of `nticks` ticks from `seed`.

local wc = import 'wcflow.libsonnet';

function(
  input='',
  output='spng.npz',
  detname=if input == '' then 'generated' else 'pdhd',
  tpcid=0,
  device='cpu',
  model='',
  roi=if model == '' then 'threshold' else 'model',
  events=1,
  nticks=6000,
  seed=0,
)
  assert wc.choice('roi', roi, ['model', 'threshold']) != 'model' || model != '' :
         'roi=model needs a TorchScript file: pass -A model=FILE';
  local detector = (import 'detectors.libsonnet')(detname, tpcid);
  local sim = (import 'simulation.libsonnet')(detector, wc.number('seed', seed));
  local spng = (import 'spng.libsonnet')(detector, device);
  local views = [0, 1, 2];

  local frames =
    if input != '' then wc.source('FrameSource', input, { inname: input })
    else wc.pipeline([
      sim.tracks({ events: wc.number('events', events) }),
      sim.drift,
      sim.readout(wc.number('nticks', nticks)),
    ]);
  local tensors = wc.pipeline([frames, spng.to_tensors]);
  local deconvolved = wc.pipeline([tensors, spng.decon]);
  local decon(view) = wc.output(deconvolved, view);

  local tight = [wc.pipeline([decon(view), spng.tight_roi(view)]) for view in views];
  local cells = wc.pipeline([wc.beside(tight), spng.cell_views]);
  local regions(view) =
    if roi == 'threshold' || view == 2 then tight[view]
    else wc.pipeline([
      wc.beside([wc.pipeline([decon(view), spng.dense(view)]), wc.output(cells, view)]),
      spng.model_roi(view, model),
    ]);
  local signals = [wc.pipeline([wc.beside([decon(view), regions(view)]), spng.signal(view)]) for view in views];

  wc.main(wc.pipeline([
    spng.to_frame(tensors, signals),
    wc.sink('FrameSink', output, { outname: output }),
  ]))
