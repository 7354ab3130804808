// Simulates anodes, and writes their ADC waveforms and the true charge.
//
//   wcflow run simulate.jsonnet -A events=20 -A showers=2 -A blips=50
//   wcflow run simulate.jsonnet -A detname=pdhd -A depos=depos.npz
//
// `tpcid` is an anode, a list of them, or `all`; each gets its own tracks.
// `angle` is the tracks' angle to the wire planes in degrees; without it they are cosmic rays.
// `coherent` is the amplitude of the noise that a board's channels share, over a channel's own.
// `tick` (ns), `gain` (mV/fC) and `shaping` (µs) replace the detector's. `tag` tags the waveforms.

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
  tick=null,
  gain=null,
  shaping=null,
  tag='',
)
  local tpcs = (import 'detectors.libsonnet').tpcs(detname, tpcid, gain, shaping);
  local period = if tick == null then tpcs[0].tick else wc.number('tick', tick);
  assert wc.within('argument tick', period, 10, 20000, 'ns');

  // A source of depos, and from it the anode's waveforms and its true charge.
  local anode(index, tpc) =
    local sim = (import 'simulation.libsonnet')(tpc, wc.number('seed', seed), wc.number('nticks', nticks), period);
    local from_file = wc.pipeline([
      wc.source('DepoSource', depos, { inname: depos }),
      sim.drift_beside([other.anode for other in tpcs if other.suffix != tpc.suffix]),
    ]);
    local generated = wc.pipeline([
      sim.tracks({
        events: wc.number('events', events),
        tracks: wc.number('tracks', tracks),
        showers: wc.number('showers', showers),
        blips: wc.number('blips', blips),
        angle: if angle != null then wc.number('angle', angle) * wc.degree,
        stream: index,
      }),
      sim.drift,
    ]);
    local drifted = if depos != '' then from_file else generated;
    {
      adc: wc.pipeline([drifted, sim.adc(wc.number('coherent', coherent))]),
      truth: wc.pipeline([drifted, sim.truth]),
    };
  local anodes = std.mapWithIndex(anode, tpcs);

  local write(name, keys, tag='') = wc.pipeline([
    wc.beside([anode[name] for anode in anodes]),
    if std.length(anodes) > 1 || tag != '' then wc.fanin('MergeFrames', name, std.length(anodes), { tag: tag }),
    wc.sink('FrameSink', name, keys { [if tag != '' then 'tags']: [tag] }),
  ]);
  wc.main(wc.beside([
    write('adc', { outname: output, digitize: tpcs[0].adc.resolution < 16 }, tag),
    write('truth', { outname: truth }),
  ]))
