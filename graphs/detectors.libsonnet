// The built-in detectors, and what graphs need of one anode of a detector.
// docs/detectors.md says how to describe another.

local wc = import 'wcflow.libsonnet';

local wires(filename) = wc.component('WireSchemaFile', '', { filename: filename });
local field(filename) = wc.component('FieldResponse', '', { filename: filename });
local noise(filename) = wc.component('NoiseFile', '', { filename: filename });

// Anodes that stand in turn at negative and positive x, each live on the face toward the middle.
local facing(count, anode, response, cathode) = [
  local side = if ident % 2 == 0 then -1 else 1;
  local volume = { anode: side * anode, response: side * response, cathode: side * cathode };
  if side < 0 then [volume, null] else [null, volume]
  for ident in std.range(0, count - 1)
];

{
  wires:: wires,
  field:: field,
  noise:: noise,
  facing:: facing,

  pdhd: {
    wires: wires('protodunehd-wires-larsoft-v1.json.bz2'),
    field: field('dune-garfield-1d565.json.bz2'),
    noise: noise('protodunehd-noise-spectra-14mVfC-v1.json.bz2'),
    anodes: facing(4, 3520.945, 3430.465, 1.5875),
    tick: 500 * wc.ns,
    electronics: { gain: 14 * wc.mV / wc.fC, shaping: 2.2 * wc.us },
    adc: {
      resolution: 14,
      fullscale: [0.2 * wc.volt, 1.6 * wc.volt],
      baselines: [1003.4 * wc.mV, 1003.4 * wc.mV, 507.7 * wc.mV],
    },
    // The images that are deconvolved whole, as [face, sign] for each plane of their rows.
    // Reversing face 1 makes U and V go once round the anode.
    images: [
      { name: 'u', view: 0, cyclic: true, faces: [[1, -1], [0, 1]] },
      { name: 'v', view: 1, cyclic: true, faces: [[1, -1], [0, 1]] },
      { name: 'w0', view: 2, cyclic: false, faces: [[0, 1]] },
      { name: 'w1', view: 2, cyclic: false, faces: [[1, 1]] },
    ],
    // The channels of one front-end board and view share noise.
    boards(ident):: [{ first: 2560 * ident, count: 40, size: 40 }, { first: 2560 * ident + 1600, count: 20, size: 48 }],
  },

  pdsp: self.pdhd {
    wires: wires('protodune-wires-larsoft-v4.json.bz2'),
    noise: noise('protodune-noise-spectra-v1.json.bz2'),
    anodes: facing(6, 3584.63, 3494.16, 25.4),
    electronics+: { postgain: 1.1365 },
    adc+: { resolution: 12 },
  },

  // ProtoDUNE-HD's size, from formulas: it needs no file.
  generated: self.pdhd {
    wires: wc.component('GeneratedWires'),
    field: wc.component('AnalyticResponse'),
    noise: wc.component('AnalyticNoise'),
  },

  // `detname` is the name of one of the above, or a description like them.
  tpc(detname, tpcid)::
    local detector = if std.isObject(detname) then detname else $[wc.choice('detname', detname, std.objectFields($))];
    local ident = wc.choice('tpcid', wc.number('tpcid', tpcid), std.range(0, std.length(detector.anodes) - 1));
    local wpid(view, face) = face[1] * ([1, 2, 4][view] + 8 * face[0] + 16 * ident);
    detector {
      anode: wc.component('AnodePlane', 'a' + ident, {
        ident: ident,
        wire_schema: detector.wires.id,
        faces: detector.anodes[ident],
      }, [detector.wires]),
      elec: wc.component('ColdElecResponse', '', detector.electronics),
      counts_per_volt: std.pow(2, self.adc.resolution) / (self.adc.fullscale[1] - self.adc.fullscale[0]),
      groups: [image { wpids: [wpid(image.view, face) for face in image.faces] } for image in detector.images],
      noise_groups: detector.boards(ident),
    },
}
