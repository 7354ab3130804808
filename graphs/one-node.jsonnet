// Runs one node on the arrays in0, in1, ... of an .npz file, and writes out0, out1, ...
//
//   wcflow run one-node.jsonnet -A input=in.npz -A output=out.npz \
//     --tla-code 'node={type: "Rebinner", data: {factor: 4}}'
//
// The arrays feed the ports in order, or form the one set of a node that takes a set.
// `uses` lists the components that the node names.

local wc = import 'wcflow.libsonnet';

function(input, output, node, uses=[])
  assert std.isObject(node) && 'type' in node : 'argument node is %s; pass {type, name, data} with --tla-code' % [node];
  assert std.isArray(uses) : 'argument uses is %s; pass a list with --tla-code' % [uses];

  // Null if the node is at fault, which checking the graph then explains.
  local known = std.native('ports')(node);
  local ports = if known == null then { inputs: ['tensor'], outputs: ['tensor'] } else known;

  local end(side, filename, prefix, kinds) =
    local n = std.length(kinds);
    if kinds == ['tensor set']
    then { type: 'ArraySet' + side, data: { filename: filename, prefix: prefix } }
    else { type: 'Array' + side, data: { filename: filename, arrays: [prefix + i for i in std.range(0, n - 1)] } };
  local source = end('Source', input, 'in', ports.inputs);
  local sink = end('Sink', output, 'out', ports.outputs);
  local inputs = std.length(ports.inputs), outputs = std.length(ports.outputs);

  uses + wc.main(wc.pipeline([
    wc.node(source.type, 'input', source.data, inputs=0, outputs=inputs),
    wc.node(node.type, std.get(node, 'name', ''), std.get(node, 'data', {}), [], inputs, outputs),
    wc.node(sink.type, 'output', sink.data, inputs=outputs, outputs=0),
  ]))
