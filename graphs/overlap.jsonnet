// The overlap integrals between two sets of fields on a plane, as tidy3d's outer_dot or dot gives them.
//
//   wcflow run overlap.jsonnet -A left=a.hdf5 -A right=b.hdf5 -A output=overlap.npz
//
// A set is a tidy3d .hdf5 or .hdf5.gz file, or an .npz file. Without `right`, the left set meets itself.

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
  product='outer_dot',
  monitor=null,
  left_monitor=monitor,
  right_monitor=if right == null then left_monitor else monitor,
)
  local is_paired = wc.choice('product', product, ['outer_dot', 'dot']) == 'dot';
  local sets = [{ filename: left, monitor: left_monitor }, { filename: if right == null then left else right, monitor: right_monitor }];
  local first = wc.source('FieldSource', 'left', sets[0]);
  local second = if sets[1] == sets[0] then first else wc.source('FieldSource', 'right', sets[1]);

  wc.main(wc.pipeline([
    wc.beside([first, second]),
    wc.node(if is_paired then 'ModeDot' else 'Overlap', '', wc.values({
      conjugate: conjugate,
      bidirectional: bidirectional,
      truncate_to_monitor_bounds: truncate_to_monitor_bounds,
      precision: precision,
      block_bytes: block_bytes,
    }), inputs=2),
    wc.sink('OverlapSink', 'output', { filename: output }),
  ]))
