// Builds graphs from parts. A part has entries, edges, and the ports that are still open.
//
//   local wc = import 'wcflow.libsonnet';
//   wc.main(wc.pipeline([
//     wc.source('FrameSource', 'in', { inname: 'a.npz' }),
//     wc.sink('FrameSink', 'out', { outname: 'b.tar.gz' }),
//   ]))

local join(lists) = std.flattenArrays(lists);
local count(n) = std.range(0, n - 1);

{
  local wc = self,

  // Wire-Cell's system of units.
  mm: 1, cm: 10, m: 1000, um: 1e-3,
  ns: 1, us: 1e3, ms: 1e6, s: 1e9,
  MHz: 1e-3, kHz: 1e-6, Hz: 1e-9,
  volt: 1e-6, mV: 1e-9,
  fC: 1e-15 / 1.602176487e-19,
  degree: 3.141592653589793 / 180,

  // The value of an argument, which `-A` gives as a string.
  number(name, value)::
    if std.isNumber(value) then value
    else if std.isString(value) && std.length(std.stripChars(value, ' +-.eE')) > 0
            && std.stripChars(value, '0123456789 +-.eE') == ''
    then std.parseYaml(value) + 0
    else error 'argument %s is %s; expected a number' % [name, std.manifestJsonMinified(value)],

  // The words of an argument: a list, or a string with commas or spaces between them.
  words(value)::
    if std.isArray(value) then value
    else if !std.isString(value) then [value]
    else [word for word in std.split(std.strReplace(std.stripChars(value, '[] '), ',', ' '), ' ') if word != ''],

  // The whole numbers of an argument: one, or a list.
  integers(name, value):: [
    local number = wc.number(name, word);
    assert number == std.floor(number) : 'argument %s has %s; expected a whole number' % [name, word];
    number
    for word in wc.words(value)
  ],

  // True, or an error for a physical value that no real one comes near.
  within(what, value, low, high, unit)::
    low <= value && value <= high || error '%s is %s %s; expected %g to %g' % [what, value, unit, low, high],

  flag(name, value):: std.member([true, 'true'], wc.choice(name, value, [true, false, 'true', 'false'])),

  choice(name, value, choices)::
    if std.member(choices, value) then value
    else error 'argument %s is %s; expected one of %s' % [
      name,
      std.manifestJsonMinified(value),
      std.join(', ', std.set(std.map(std.toString, choices))),
    ],

  // Keys from arguments: a string that spells a number, a list, true, false or null becomes that.
  values(data)::
    local value(x) =
      if !std.isString(x) || x == '' then x
      else if std.member(['true', 'false', 'null'], std.asciiLower(x)) then std.parseJson(std.asciiLower(x))
      else if std.member('[+-.0123456789', x[0]) then std.parseYaml(x)
      else x;
    { [key]: value(data[key]) for key in std.objectFields(data) },

  // Something that nodes share. Its `id` is what their keys name it by; `uses` are those it names.
  component(type, name='', data={}, uses=[]):: {
    id: if name == '' then type else type + ':' + name,
    entries: join([used.entries for used in uses]) + [{ type: type, name: name, data: data }],
  },

  node(type, name='', data={}, uses=[], inputs=1, outputs=1)::
    wc.component(type, name, data, uses) {
      local ports(n) = [{ node: self_.id, port: port } for port in count(n)],
      local self_ = self,
      edges: [],
      inputs: ports(inputs),
      outputs: ports(outputs),
    },

  source(type, name='', data={}, uses=[]):: wc.node(type, name, data, uses, inputs=0),
  sink(type, name='', data={}, uses=[]):: wc.node(type, name, data, uses, outputs=0),

  // One input to `n` outputs, and `n` inputs to one output.
  fanout(name, n, type='FanoutTensors'):: wc.node(type, name, { multiplicity: n }, outputs=n),
  fanin(type, name, n, data={}):: wc.node(type, name, data { multiplicity: n }, inputs=n),

  // Parts side by side: their ports in order.
  beside(parts):: {
    [key]: join([part[key] for part in parts])
    for key in ['entries', 'edges', 'inputs', 'outputs']
  },

  // Parts one after another: all outputs of each to the inputs of the next, in order.
  // A null, such as an `if` without `else` gives, is left out.
  pipeline(stages)::
    local parts = [part for part in stages if part != null];
    local link(from, to) =
      assert std.length(from) == std.length(to) : 'cannot join outputs %s to inputs %s' % [from, to];
      [{ tail: from[i], head: to[i] } for i in count(std.length(from))];
    local last = std.length(parts) - 1;
    wc.beside(parts) {
      edges+: join([link(parts[i].outputs, parts[i + 1].inputs) for i in count(last)]),
      inputs: parts[0].inputs,
      outputs: parts[last].outputs,
    },

  // One output of a part, to start a further pipeline from. An output may feed any number.
  output(part, index=0):: part { inputs: [], outputs: [part.outputs[index]] },

  // Likewise, but without the part's nodes, which the graph must get from elsewhere. A large graph
  // evaluates faster if what many branches share is not repeated in each.
  port(part, index=0):: { entries: [], edges: [], inputs: [], outputs: [part.outputs[index]] },

  // The configuration that runs a part. What several branches share is listed once.
  main(part, engine='Pgrapher')::
    local once(list) = std.set(list, std.manifestJsonMinified);
    once(part.entries) + [
      { type: engine, data: { edges: once(part.edges) } },
      { type: 'wire-cell', data: { apps: [engine] } },
    ],
}
