// The overlap integrals between two sets of fields on a plane, as tidy3d's outer_dot gives them.
//
//   wcflow run overlap.jsonnet -A left=a.hdf5 -A right=b.hdf5 -A output=overlap.npz
//
// A set is a tidy3d .hdf5 file or an .npz file. Without `right`, the left set meets itself.

local wc = import 'wcflow.libsonnet';

function(
  left,
  output,
  right=null,
  conjugate=true,
  bidirectional=true,
  truncate_to_monitor_bounds=false,
  precision='auto',
  block_bytes=8388608,
)
  local first = wc.source('FieldSource', 'left', { filename: left });
  local second = if right == null || right == left then first else wc.source('FieldSource', 'right', { filename: right });

  wc.main(wc.pipeline([
    wc.beside([first, second]),
    wc.node('Overlap', '', wc.values({
      conjugate: conjugate,
      bidirectional: bidirectional,
      truncate_to_monitor_bounds: truncate_to_monitor_bounds,
      precision: precision,
      block_bytes: block_bytes,
    }), inputs=2),
    wc.sink('OverlapSink', 'output', { filename: output }),
  ]))
