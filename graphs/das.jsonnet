// Delay-and-sum beamforming of the arrays in an .npz file.
//
//   wcflow run das.jsonnet -A input=in.npz -A output=image.npz -A wavenum=3.14159
//
// The input holds x, srcpos, dstpos, offsets and weights, and perhaps srcdir, sparse_indices and out.

local wc = import 'wcflow.libsonnet';

function(
  input,
  output,
  wavenum=0,
  channels_trailing=false,
  complex_pairs=false,
  use_fp16=false,
  algorithm='DEFAULT',
  alpha=1,
  beta=0,
)
  local extra = ['srcdir', 'sparse_indices', 'out'];
  local arrays = ['x', 'srcpos', 'dstpos', 'offsets', 'weights'] + extra;
  local batch = { arrays: ['x', 'out'], rank: if wc.flag('complex_pairs', complex_pairs) then 5 else 4 };
  local ports = std.length(arrays);

  wc.main(wc.pipeline([
    wc.node('ArraySource', 'input', { filename: input, arrays: arrays, optional: extra, batch: batch }, inputs=0, outputs=ports),
    wc.node('DAS', '', wc.values({
      wavenum: wavenum,
      channels_trailing: channels_trailing,
      complex_pairs: complex_pairs,
      use_fp16: use_fp16,
      algorithm: algorithm,
      alpha: alpha,
      beta: beta,
      extra: extra,
    }), inputs=ports),
    wc.sink('ArraySink', 'output', { filename: output, arrays: ['image'] }),
  ]))
