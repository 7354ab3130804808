// The built-in detectors, and what graphs need of one anode of a detector.
// docs/detectors.md says how to describe another.

local wc = import 'wcflow.libsonnet';

local wires(filename) = wc.component('WireSchemaFile', '', { filename: filename });
local field(filename, name='') = wc.component('FieldResponse', name, { filename: filename });
local noise(filename) = wc.component('NoiseFile', '', { filename: filename });

// Anodes that stand in turn at negative and positive x, each live on the face toward the middle.
local facing(count, anode, response, cathode) = [
  local side = if ident % 2 == 0 then -1 else 1;
  local volume = { anode: side * anode, response: side * response, cathode: side * cathode };
  if side < 0 then [volume, null] else [null, volume]
  for ident in std.range(0, count - 1)
];

// The images of an anode with one face, whose wires do not wrap.
local one_face = [{ name: 'uvw'[view], view: view, cyclic: false, faces: [[0, 1]] } for view in [0, 1, 2]];

local lowpass(scale, power) = { scale: scale * wc.kHz, power: power };
local cm2_per_s = wc.cm * wc.cm / wc.s;

// What a description may leave out. The values are ProtoDUNE-HD's.
local defaults = {
  idents: null,
  anode_fields: {},
  rc: null,
  ctoffset: 1 * wc.us,
  filters: {
    gauss: 120 * wc.kHz,
    induction: 0.7523,
    collection: 0.0564,
    wiener: [lowpass(186.8, 5.05), lowpass(193.6, 5.77), lowpass(175.7, 4.38)],
    tight: [lowpass(221.9, 6.55), lowpass(222.7, 8.76), lowpass(225.6, 3.48)],
    tight_highpass: 16 * wc.kHz,
  },
  drift: {},
  truth: { smear_time: [1346 * wc.ns, 1337.5 * wc.ns, 1357 * wc.ns], smear_wires: [0.7377, 0.7158, 0.1398] },
  start: null,
};

local protodune_tight = [lowpass(148.788, 3.76194), lowpass(159.6568, 4.36125), lowpass(136.23, 3.35324)];

// The fields that a description may have, for itself and for each object in it.
local known = {
  '': std.objectFields(defaults) + ['wires', 'field', 'noise', 'anodes', 'tick', 'electronics', 'adc', 'images', 'boards'],
  adc: ['resolution', 'fullscale', 'baselines'],
  filters: std.objectFields(defaults.filters),
  drift: ['speed', 'lifetime', 'diffusion'],
  truth: std.objectFields(defaults.truth),
};

// The description with its defaults. Fields that it lacks, or that mean nothing, are named.
local checked(given) =
  local lacks(object, prefix, names) = [prefix + name for name in names if !std.objectHasAll(object, name)];
  local missing = lacks(given, '', ['wires', 'field', 'anodes', 'tick', 'electronics', 'adc', 'images'])
                  + lacks(std.get(given, 'adc', {}), 'adc.', ['resolution', 'fullscale']);
  assert missing == [] : 'the detector description lacks %s; see docs/detectors.md' % std.join(', ', missing);
  local detector = defaults + given + {
    filters: defaults.filters + super.filters,
    truth: defaults.truth + super.truth,
  };
  local unknown = [
    '%s (expected one of %s)' % [if part == '' then name else part + '.' + name, std.join(', ', std.sort(known[part]))]
    for part in std.objectFields(known)
    for name in std.objectFields(if part == '' then detector else detector[part])
    if !std.member(known[part], name)
  ];
  local fullscale = detector.adc.fullscale[1] - detector.adc.fullscale[0];
  assert wc.within('the detector\'s tick', detector.tick / wc.ns, 10, 20000, 'ns');
  assert wc.within('the detector\'s adc.fullscale', fullscale / wc.volt, 0.01, 20, 'V from end to end');
  assert wc.within('the detector\'s adc.resolution', detector.adc.resolution, 1, 24, 'bits');
  assert wc.within('the detector\'s filters.gauss', detector.filters.gauss / wc.kHz, 1, 1e5, 'kHz');
  if unknown == [] then detector
  else std.trace('the detector description has fields that are not used: ' + std.join('; ', unknown), detector);

// `detname` is the name of a built-in detector, or a description.
local describe(detectors, detname) =
  checked(if std.isObject(detname) then detname else detectors[wc.choice('detname', detname, std.objectFields(detectors))]);

// One anode. `by_rank` says that `ident` is its place among the anodes of the wires file.
local anode_of(detector, ident, by_rank, suffix) =
  local wpid(view, face) = face[1] * ([1, 2, 4][view] + 8 * face[0] + 16 * ident);
  local count = std.length(detector.anodes);
  detector {
    // What the names of this anode's nodes end in.
    suffix: suffix,
    by_rank: by_rank,
    anode: wc.component('AnodePlane', 'a' + ident, {
      ident: ident,
      by_rank: by_rank,
      wire_schema: detector.wires.id,
      faces: detector.anodes[if ident >= 0 && ident < count then ident else 0],
      faces_by_rank: detector.anodes,
    }, [detector.wires]),
    field: std.get(detector.anode_fields, std.toString(ident), detector.field),
    elec: wc.component('ColdElecResponse', '', detector.electronics),
    counts_per_volt: std.pow(2, self.adc.resolution) / (self.adc.fullscale[1] - self.adc.fullscale[0]),
    groups: [image { wpids: [wpid(image.view, face) for face in image.faces] } for image in detector.images],
    noise_groups: detector.boards(ident),

    // The ticks by which deconvolved charge is rolled, less `earlier`.
    delay(name, earlier=0):: wc.component('DriftDelay', name + suffix, {
      field_response: self_.field.id,
      ctoffset: self_.ctoffset - earlier * self_.tick,
      period: self_.tick,
    }, [self.field]),
    local self_ = self,
  };

{
  wires:: wires,
  field:: field,
  noise:: noise,
  facing:: facing,
  one_face:: one_face,

  pdhd: defaults {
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
    // The channels of one front-end board and view share noise. The last board of U and of V
    // wraps round to the view's first channels.
    boards(ident)::
      local shift = if ident % 2 == 0 then 37 else 31;
      local wrapped(first) = [
        { first: first + shift, count: 19, size: 40 },
        [first + (760 + shift + index) % 800 for index in std.range(0, 39)],
      ];
      wrapped(2560 * ident) + wrapped(2560 * ident + 800) + [{ first: 2560 * ident + 1600, count: 20, size: 48 }],
  },

  // As it ran: on anode 0, V collects the charge.
  'pdhd-data': self.pdhd {
    anode_fields: { '0': field('np04hd-garfield-6paths-mcmc-bestfit.json.bz2', 'a0') },
  },

  pdsp: self.pdhd {
    wires: wires('protodune-wires-larsoft-v4.json.bz2'),
    noise: noise('protodune-noise-spectra-v1.json.bz2'),
    anodes: facing(6, 3584.63, 3494.16, 25.4),
    electronics+: { postgain: 1.1365 },
    adc+: { resolution: 12 },
    filters+: { tight: protodune_tight, tight_highpass: 14 * wc.kHz },
    boards(ident):: [{ first: 2560 * ident, count: 40, size: 40 }, { first: 2560 * ident + 1600, count: 20, size: 48 }],
  },

  sbnd: defaults {
    wires: wires('sbnd-wires-geometry-v0202.json.bz2'),
    field: field('garfield-sbnd-v1.json.bz2'),
    noise: noise('sbnd-noise-spectra-v1.json.bz2'),
    anodes: [[{ anode: side * 2014.5, response: side * 1920.5, cathode: side * 4.5 }] for side in [-1, 1]],
    tick: 500 * wc.ns,
    electronics: { gain: 14 * wc.mV / wc.fC, shaping: 2.2 * wc.us },
    rc: 0.5 * wc.ms,
    adc: { resolution: 12, fullscale: [0, 1.8 * wc.volt], baselines: [879.5 * wc.mV, 879.5 * wc.mV, 286 * wc.mV] },
    images: one_face,
    // A view's boards read 32 channels each at one end and 64 at the other. Six W wires in the
    // middle have no board.
    boards(ident)::
      local narrow_first(first) = [{ first: first, count: 26, size: 32 }, { first: first + 832, count: 18, size: 64 }];
      local wide_first(first) = [{ first: first, count: 18, size: 64 }, { first: first + 1152, count: 26, size: 32 }];
      local u = 5638 * ident;
      (if ident == 0 then narrow_first(u) + wide_first(u + 1984) else wide_first(u) + narrow_first(u + 1984))
      + [{ first: u + 3968, count: 13, size: 64 }, { first: u + 4806, count: 13, size: 64 }],
    filters+: {
      gauss: 100 * wc.kHz,
      induction: 0.5373,
      collection: 0.1567,
      tight: [lowpass(150, 5.5), lowpass(150, 5), lowpass(250, 3)],
      tight_highpass: 18.5 * wc.kHz,
    },
    drift: { speed: 1.563 * wc.mm / wc.us, lifetime: 35 * wc.ms, diffusion: [4 * cm2_per_s, 8.8 * cm2_per_s] },
    truth: { smear_time: std.repeat([1591.5 * wc.ns], 3), smear_wires: [0.5373, 0.5373, 0.1567] },
    start: -250 * wc.us,
  },

  uboone: defaults {
    wires: wires('microboone-celltree-wires-v2.1.json.bz2'),
    field: field('ub-10-half.json.bz2'),
    noise: noise('microboone-noise-spectra-v2.json.bz2'),
    anodes: [[{ anode: 0, response: 94, cathode: 2548 }]],
    tick: 500 * wc.ns,
    electronics: { gain: 14 * wc.mV / wc.fC, shaping: 2.2 * wc.us, postgain: 1.2 },
    adc: { resolution: 12, fullscale: [0, 2 * wc.volt], baselines: [999.3 * wc.mV, 999.3 * wc.mV, 231.02 * wc.mV] },
    images: one_face,
    boards(ident):: [{ first: 0, count: 172, size: 48 }],
    ctoffset: -8 * wc.us,
    filters: {
      gauss: 111.408 * wc.kHz,
      induction: 0.403,
      collection: 0.1881,
      wiener: [lowpass(178.695, 5.33129), lowpass(184.666, 5.60489), lowpass(183.044, 5.44945)],
      tight: [lowpass(143.854, 4.10358), lowpass(149.8265, 4.2082), lowpass(147.2005, 4.17455)],
      tight_highpass: 20 * wc.kHz,
    },
    drift: { speed: 1.098 * wc.mm / wc.us, lifetime: 1 * wc.s, diffusion: [6.4 * cm2_per_s, 9.8 * cm2_per_s] },
    truth: { smear_time: std.repeat([1428.5 * wc.ns], 3), smear_wires: [0.403, 0.403, 0.1881] },
    start: -250 * wc.us,
  },

  'dune-vd': defaults {
    wires: wires('dunevd10kt-1x6x6-3view30deg-wires-v1.json.bz2'),
    field: field('dunevd-resp-isoc3views-18d92.json.bz2'),
    noise: noise('dunevd10kt-1x6x6-3view30deg-noise-spectra-v1.json.bz2'),
    anodes: std.repeat([[{ anode: 3250, response: 3060.8, cathode: -3250 }]], 36),
    tick: 500 * wc.ns,
    electronics: { gain: 14 * wc.mV / wc.fC, shaping: 2.2 * wc.us },
    adc: { resolution: 12, fullscale: [0, 2 * wc.volt], baselines: [900 * wc.mV, 900 * wc.mV, 200 * wc.mV] },
    images: one_face,
    // No map of its boards is published with its wires, so each view counts as one.
    boards(ident):: [{ first: 900 * ident, count: 2, size: 298 }, { first: 900 * ident + 596, count: 1, size: 304 }],
    filters+: { collection: 0.1881, tight: protodune_tight, tight_highpass: 14 * wc.kHz },
    drift: { speed: 1.6 * wc.mm / wc.us, lifetime: 8 * wc.ms, diffusion: [7.2 * cm2_per_s, 12 * cm2_per_s] },
    truth: { smear_time: std.repeat([1326.5 * wc.ns], 3), smear_wires: [0.7523, 0.7523, 0.1881] },
    start: -250 * wc.us,
  },

  // ProtoDUNE-HD's size, from formulas: it needs no file.
  generated: self.pdhd {
    wires: wc.component('GeneratedWires'),
    field: wc.component('AnalyticResponse'),
    noise: wc.component('AnalyticNoise'),
  },

  // The anodes that `tpcid` names: an ident of the wires file, a list of them, or 'all'.
  // `gain`, in mV/fC, and `shaping`, in µs, replace the detector's own.
  tpcs(detname, tpcid, gain=null, shaping=null)::
    local setting(name, value, low, high, unit_name, unit) =
      local number = wc.number(name, value);
      assert value == null || wc.within('argument ' + name, number, low, high, unit_name);
      { [if value != null then name]: number * unit };
    local detector = describe($, detname) + {
      electronics+: setting('gain', gain, 0.5, 500, 'mV/fC', wc.mV / wc.fC) + setting('shaping', shaping, 0.1, 20, 'µs', wc.us),
    };
    local ranks = std.range(0, std.length(detector.anodes) - 1);
    local all = if detector.idents == null then ranks else detector.idents;
    local idents = if tpcid == 'all' then all else std.set(wc.integers('tpcid', tpcid));
    // Only the wires file knows the idents of a user's detector.
    local is_own = std.isObject(detname) && detector.idents == null;
    assert idents != [] : 'argument tpcid is []; expected at least one anode';
    [
      anode_of(
        detector,
        ident=if is_own then ident else wc.choice('tpcid', ident, all),
        by_rank=is_own && tpcid == 'all',
        suffix=if std.length(idents) > 1 then '_a' + ident else '',
      )
      for ident in idents
    ],

  // One anode.
  tpc(detname, tpcid):: self.tpcs(detname, wc.number('tpcid', tpcid))[0],
}
