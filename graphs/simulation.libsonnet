// From ionisation to ADC counts and true charge, for one anode of detectors.libsonnet.

local wc = import 'wcflow.libsonnet';

function(tpc, seed, nticks) {
  local on_anode(type, data={}, uses=[]) = wc.node(type, '', data { anode: tpc.anode.id }, [tpc.anode] + uses),
  local readout = { field_response: tpc.field.id, tick: tpc.tick, nticks: nticks },

  tracks(data):: on_anode('TrackSource', data { seed: seed }) { inputs: [] },
  drift:: on_anode('DepoDrift', { seed: seed }),

  // Each of these takes drifted depos and gives a frame.
  adc(coherent=0):: wc.pipeline([
    on_anode('WireSignal', readout { elec_response: tpc.elec.id }, [tpc.field, tpc.elec]),
    on_anode('WireNoise', {
      spectra: tpc.noise.id,
      seed: seed,
      [if coherent != 0 then 'groups']: tpc.noise_groups,
      coherent: coherent,
    }, [tpc.noise]),
    on_anode('Digitize', tpc.adc),
  ]),
  truth:: on_anode('TrueCharge', readout, [tpc.field]),
}
