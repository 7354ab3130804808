// From generated tracks to ADC counts, for a detector of detectors.libsonnet.

local wc = import 'wcflow.libsonnet';

function(detector, seed) {
  local anode = detector.anode,
  local on_anode(type, data={}, uses=[]) = wc.node(type, '', data { anode: anode.id }, [anode] + uses),

  tracks(data):: on_anode('TrackSource', data { seed: seed }) { inputs: [] },
  drift:: on_anode('DepoDrift', { seed: seed }),

  // From drifted depos to a frame.
  readout(nticks):: wc.pipeline([
    on_anode('WireSignal', {
      field_response: detector.field.id,
      elec_response: detector.electronics.id,
      tick: detector.tick,
      nticks: nticks,
    }, [detector.field, detector.electronics]),
    on_anode('WireNoise', { spectra: detector.noise.id, seed: seed }, [detector.noise]),
    on_anode('Digitize'),
  ]),
}
