// From the channel data of a linear array to a B-mode or power Doppler image. Units are SI.
//
//   wcflow run plane-wave.jsonnet -A input=rf.npz -A output=image.npz -A fs=20e6 -A fc=5e6 \
//     -A pitch=3e-4 -A 'x=[-0.01, 0.01, 201]' -A 'z=[0.005, 0.04, 351]'
//
// The input holds rf, of shape ([frames,] channels, angles, samples); the output iq and image.

local wc = import 'wcflow.libsonnet';

function(
  input,
  output,
  fs,
  fc,
  pitch,
  x,
  z,
  sound_speed=1540,
  angles=[0],
  t0=0,
  delay=0,
  bandwidth=null,
  f_number=0,
  clutter=0,
  clutter_stop=null,
  mode='bmode',
  dynamic_range=40,
  channels_trailing=false,
)
  local rate = wc.number('fs', fs), start = wc.number('t0', t0), carrier = wc.number('fc', fc);
  assert rate > 0 : 'argument fs is %s; expected a positive number' % rate;
  local omega = 360 * wc.degree * carrier;
  local kept = wc.values({ start: clutter, stop: clutter_stop });

  local rf = wc.source('ArraySource', 'input', { filename: input, arrays: ['rf'] });
  local baseband = wc.pipeline([
    rf,
    wc.node('Demodulate', '', wc.values({ fs: rate, fc: carrier, t0: start, bandwidth: bandwidth, finite: true })),
  ]);
  local delays = wc.node('PlaneWaveDelays', '', wc.values({
    fs: rate,
    pitch: pitch,
    x: x,
    z: z,
    sound_speed: sound_speed,
    angles: angles,
    t0: start,
    delay: delay,
    f_number: f_number,
    channels_trailing: channels_trailing,
  }), outputs=5);
  local das = wc.node('DAS', '', wc.values({
    wavenum: omega / rate,
    alpha: [std.cos(omega * start), std.sin(omega * start)],
    channels_trailing: channels_trailing,
    extra: ['srcdir'],
  }), inputs=6);
  local filter = if kept == { start: 0, stop: null } then [] else [wc.node('TruncateRank', 'clutter', kept)];
  local iq = wc.pipeline([wc.beside([baseband, wc.pipeline([rf, delays])]), das] + filter);
  local image = wc.pipeline([iq, wc.node('Envelope', '', wc.values({ mode: mode, dynamic_range: dynamic_range }))]);

  wc.main(wc.pipeline([
    wc.beside([iq, image]),
    wc.node('ArraySink', 'output', { filename: output, arrays: ['iq', 'image'] }, inputs=2, outputs=0),
  ]))
