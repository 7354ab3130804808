// From a UFF, PICMUS, zea, MUST or Verasonics file to B-mode or Doppler images. Units are SI.
//
//   wcflow run beamform.jsonnet -A input=scan.uff -A output=image.npz -A f_number=1.5 \
//     -A 'grid={x: [-0.01, 0.01, 201], z: [0.005, 0.04, 351]}'

local wc = import 'wcflow.libsonnet';

function(
  input,
  output,
  grid=null,
  mode='bmode',
  f_number=0,
  taper=0,
  beams=1,
  frames=null,
  transmits=null,
  ensemble=null,
  clutter=0,
  clutter_stop=null,
  dynamic_range=40,
  keep_iq=false,
  fc=null,
  sound_speed=null,
  delay=null,
  bandwidth=null,
  frame_rate=null,
  dataset=null,
  decimate=1,
  description=null,
)
  local kind = wc.choice('mode', mode, ['bmode', 'power', 'colour', 'color']);
  local is_colour = kind == 'colour' || kind == 'color';
  local pixels = if std.isString(grid) then std.parseYaml(std.strReplace(grid, ':', ': ')) else grid;
  local list(name, value) = if value == null || value == 'null' then null else wc.integers(name, value);
  local window = wc.number('taper', taper);
  assert window == 0 || wc.number('f_number', f_number) > 0 :
         'argument taper is %s, but f_number is 0; a taper needs the edge of a cone' % window;
  local kept = wc.values({ start: clutter, stop: clutter_stop });

  local source = wc.node('AcquisitionSource', 'input', wc.values({
    ensemble: ensemble,
    fc: fc,
    sound_speed: sound_speed,
    delay: delay,
    bandwidth: bandwidth,
    frame_rate: frame_rate,
    decimate: decimate,
  }) + {
    filename: input,
    dataset: dataset,
    frames: list('frames', frames),
    transmits: list('transmits', transmits),
    velocities: is_colour,
    description: description,
  }, inputs=0, outputs=2);
  local delays = wc.pipeline([
    wc.output(source, 1),
    wc.node('AcquisitionDelays', '', wc.values({ f_number: f_number, beams: beams }) + { grid: pixels }, outputs=7),
  ]);
  local iq = wc.pipeline([
    wc.beside(
      [wc.pipeline([wc.output(source, 0), wc.node('Demodulate')])]
      + [wc.port(delays, port) for port in std.range(0, 5)]
    ),
    wc.node('DAS', '', {
      carrier_from_data: true,
      channels_trailing: true,
      taper: window,
      extra: ['srcdir', 'sparse_indices'],
    }, inputs=7),
    wc.node('Ensembles', '', wc.values({ length: ensemble })),
    if kept != { start: 0, stop: null } then wc.node('TruncateRank', 'clutter', kept),
  ]);
  local envelope(mode) = wc.node('Envelope', '', wc.values({ mode: mode, dynamic_range: dynamic_range }));
  local results =
    (if wc.flag('keep_iq', keep_iq) then [{ name: 'iq', node: null }] else [])
    + (if is_colour then [{ name: 'image', node: wc.node('ColourDoppler') }, { name: 'power', node: envelope('power') }]
       else [{ name: 'image', node: envelope(kind) }]);

  wc.main(wc.pipeline([
    wc.beside([wc.output(delays, 6)] + [wc.pipeline([iq, result.node]) for result in results]),
    wc.node('ImageSink', 'output', {
      filename: output,
      arrays: [result.name for result in results],
    }, inputs=1 + std.length(results), outputs=0),
  ]))
