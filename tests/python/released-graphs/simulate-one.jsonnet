// Simulates one anode, and writes its ADC waveforms and the true charge.
//
//   wcflow run simulate.jsonnet -A events=20 -A showers=2 -A blips=50
//   wcflow run simulate.jsonnet -A detname=pdhd -A depos=depos.npz
//
// `angle` is the tracks' angle to the wire planes in degrees; without it they are cosmic rays.
// `coherent` is the amplitude of the noise that a board's channels share, over a channel's own.

local wc = import 'wcflow.libsonnet';

function(
  output='adc.npz',
  truth='truth.npz',
  depos='',
  detname='generated',
  tpcid=0,
  events=1,
  tracks=14,
  showers=0,
  blips=0,
  angle=null,
  coherent=0,
  nticks=6000,
  seed=0,
)
  local tpc = (import 'detectors.libsonnet').tpc(detname, tpcid);
  local sim = (import 'simulation.libsonnet')(tpc, wc.number('seed', seed), wc.number('nticks', nticks));

  local source =
    if depos != '' then wc.source('DepoSource', depos, { inname: depos })
    else sim.tracks({
      events: wc.number('events', events),
      tracks: wc.number('tracks', tracks),
      showers: wc.number('showers', showers),
      blips: wc.number('blips', blips),
      angle: if angle != null then wc.number('angle', angle) * wc.degree,
    });
  local drifted = wc.pipeline([source, sim.drift]);

  wc.main(wc.beside([
    wc.pipeline([
      drifted,
      sim.adc(wc.number('coherent', coherent)),
      wc.sink('FrameSink', 'adc', { outname: output, digitize: tpc.adc.resolution < 16 }),
    ]),
    wc.pipeline([drifted, sim.truth, wc.sink('FrameSink', 'truth', { outname: truth })]),
  ]))
