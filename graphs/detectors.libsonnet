// The detectors of the built-in graphs: ProtoDUNE-HD, and one of its size that needs no file.

local wc = import 'wcflow.libsonnet';

local models = {
  pdhd: {
    wires: wc.component('WireSchemaFile', '', { filename: 'protodunehd-wires-larsoft-v1.json.bz2' }),
    field: wc.component('FieldResponse', '', { filename: 'dune-garfield-1d565.json.bz2' }),
    noise: wc.component('AnalyticNoise'),
  },
  generated: {
    wires: wc.component('GeneratedWires'),
    field: wc.component('AnalyticResponse'),
    noise: wc.component('AnalyticNoise'),
  },
};

function(detname, tpcid)
  local model = models[wc.choice('detname', detname, std.objectFields(models))];
  local ident = wc.choice('tpcid', wc.number('tpcid', tpcid), [0, 1, 2, 3]);

  // Anodes 0 and 2 stand at negative x and are live on face 0; the others mirror them.
  local side = if ident % 2 == 0 then -1 else 1;
  local volume = { anode: side * 3520.945, response: side * 3430.465, cathode: side * 1.5875 };
  local wpid(face, layer) = layer + 8 * face + 16 * ident;

  model {
    anode: wc.component('AnodePlane', 'a' + ident, {
      ident: ident,
      wire_schema: model.wires.id,
      faces: if side < 0 then [volume, null] else [null, volume],
    }, [model.wires]),
    electronics: wc.component('ColdElecResponse', '', { gain: 14 * wc.mV / wc.fC, shaping: 2.2 * wc.us }),
    tick: 500 * wc.ns,
    counts_per_volt: 16384 / (1.4 * wc.volt),

    // The images that are deconvolved whole. Reversing face 1 makes U and V go once round the anode.
    groups: [
      { name: 'u', view: 0, cyclic: true, wpids: [-wpid(1, 1), wpid(0, 1)] },
      { name: 'v', view: 1, cyclic: true, wpids: [-wpid(1, 2), wpid(0, 2)] },
      { name: 'w0', view: 2, cyclic: false, wpids: [wpid(0, 4)] },
      { name: 'w1', view: 2, cyclic: false, wpids: [wpid(1, 4)] },
    ],
  }
