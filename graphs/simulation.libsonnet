// From ionisation to ADC counts and true charge, for one anode of detectors.libsonnet.
// `tick` is the digitiser's, if it is not the detector's own.

local wc = import 'wcflow.libsonnet';

function(tpc, seed, nticks, tick=tpc.tick) {
  local name = std.lstripChars(tpc.suffix, '_'),
  local on_anode(type, data={}, uses=[]) = wc.node(type, name, data { anode: tpc.anode.id }, [tpc.anode] + uses),
  local readout = {
    field_response: tpc.field.id,
    tick: tick,
    nticks: nticks,
    start: tpc.start,
    speed: std.get(tpc.drift, 'speed'),
  },

  tracks(data):: on_anode('TrackSource', data { seed: seed }) { inputs: [] },
  drift:: self.drift_beside([]),
  // `others` are the anodes that get the same depos.
  drift_beside(others):: on_anode('DepoDrift', tpc.drift { seed: seed, other_anodes: [other.id for other in others] }),

  // Each of these takes drifted depos and gives a frame.
  adc(coherent=0):: wc.pipeline([
    on_anode('WireSignal', readout { elec_response: tpc.elec.id }, [tpc.field, tpc.elec]),
    if tpc.rc != null then wc.node('RcFilter', 'apply' + tpc.suffix, { width: tpc.rc }),
    on_anode('WireNoise', {
      spectra: tpc.noise.id,
      seed: seed,
      [if coherent != 0 then 'groups']: tpc.noise_groups,
      coherent: coherent,
    }, [tpc.noise]),
    on_anode('Digitize', tpc.adc),
  ]),
  truth::
    local delay = tpc.delay('truth');
    on_anode('TrueCharge', readout {
      smear_long: [time / tick for time in tpc.truth.smear_time],
      smear_tran: tpc.truth.smear_wires,
      collection_last: true,
      delay: delay.id,
    }, [tpc.field, delay]),
}
