// Builds graphs from parts. A part has entries, edges, and the ports that are still open.
//
//   local wc = import 'wcflow.libsonnet';
//   wc.main(wc.pipeline([
//     wc.source('FrameSource', 'in', { inname: 'a.npz' }),
//     wc.sink('FrameSink', 'out', { outname: 'b.tar.gz' }),
//   ]))

local join(lists) = std.flattenArrays(lists);
local count(n) = std.range(0, n - 1);

// The error for a wrong argument of the function `call`. It does not show lists and objects, which
// may be whole graphs.
local refuse(call, argument, value, expected) =
  local shown =
    if std.isArray(value) then 'a list'
    else if std.isObject(value) then (if 'edges' in value then 'a part' else 'an object')
    else if std.isFunction(value) then 'a function'
    else std.manifestJsonMinified(value);
  error 'wc.%s: %s is %s; expected %s' % [call, argument, shown, expected];

// Each of these is true, or else an error.
local check = {
  string(call, argument, value):: std.isString(value) || refuse(call, argument, value, 'a string'),
  number(call, argument, value):: std.isNumber(value) || refuse(call, argument, value, 'a number'),
  list(call, argument, value):: std.isArray(value) || refuse(call, argument, value, 'a list'),
  object(call, argument, value):: std.isObject(value) || refuse(call, argument, value, 'an object'),

  ports(call, argument, n)::
    std.isNumber(n) && n == std.floor(n) && 0 <= n && n <= 100000
    || refuse(call, argument, n, 'a whole number of ports up to the limit, 100000'),

  entry(call, type, name, data, uses)::
    (std.isString(type) || refuse(call, 'type', type, 'a string'))
    && (std.isString(name) || refuse(call, 'name', name, 'a string'))
    && (std.isObject(data) || data == null || refuse(call, 'data', data, 'an object'))
    && (std.isArray(uses) || refuse(call, 'uses', uses, 'a list'))
    && std.all([
      std.isObject(used) && 'entries' in used || refuse(call, 'one of uses', used, 'a component')
      for used in uses
    ]),

  part(call, argument, part)::
    std.isObject(part) && 'edges' in part || refuse(call, argument, part, 'a part, such as wc.node gives'),

  parts(call, parts):: std.all([self.part(call, 'one of them', part) for part in parts]),

  output(call, part, index)::
    (std.isObject(part) && 'outputs' in part || self.part(call, 'part', part))
    && (std.isNumber(index) && index == std.floor(index) && 0 <= index && index < std.length(part.outputs)
        || refuse(call, 'index', index, "that of one of the part's %d outputs, from 0" % std.length(part.outputs))),
};

local beside(parts) = {
  [key]: join([part[key] for part in parts])
  for key in ['entries', 'edges', 'inputs', 'outputs']
};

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
    assert check.string('number(name, value)', 'name', name);
    local is_spelt = std.isString(value) && std.length(std.stripChars(value, ' +-.eE')) > 0
                     && std.stripChars(value, '0123456789 +-.eE') == '';
    local number = if is_spelt then std.parseYaml(value) else value;
    if std.isNumber(number) then number
    else error 'argument %s is %s; expected a number' % [name, std.manifestJsonMinified(value)],

  // The words of an argument: a list, or a string with commas or spaces between them.
  words(value)::
    if std.isArray(value) then value
    else if !std.isString(value) then [value]
    else [word for word in std.split(std.strReplace(std.stripChars(value, '[] '), ',', ' '), ' ') if word != ''],

  // The whole numbers of an argument: one, or a list.
  integers(name, value)::
    assert check.string('integers(name, value)', 'name', name);
    [
      local number = wc.number(name, word);
      assert number == std.floor(number) : 'argument %s has %s; expected a whole number' % [name, word];
      number
      for word in wc.words(value)
    ],

  // True, or an error for a physical value that no real one comes near.
  within(what, value, low, high, unit)::
    local call = 'within(what, value, low, high, unit)';
    assert check.number(call, 'value', value) && check.number(call, 'low', low) && check.number(call, 'high', high);
    low <= value && value <= high || error '%s is %s %s; expected %g to %g' % [what, value, unit, low, high],

  flag(name, value)::
    assert check.string('flag(name, value)', 'name', name);
    local word = if std.member(['True', 'False'], value) then std.asciiLower(value) else value;
    std.member([true, 'true'], wc.choice(name, word, [true, false, 'true', 'false'])),

  choice(name, value, choices)::
    local call = 'choice(name, value, choices)';
    assert check.string(call, 'name', name) && check.list(call, 'choices', choices);
    if std.member(choices, value) then value
    else error 'argument %s is %s; expected one of %s' % [
      name,
      std.manifestJsonMinified(value),
      std.join(', ', std.set(std.map(std.toString, choices))),
    ],

  // Keys from arguments: a string that spells a number, a list, true, false or null becomes that.
  values(data)::
    assert check.object('values(data)', 'data', data);
    local value(x) =
      if !std.isString(x) || x == '' then x
      else if std.member(['true', 'false', 'null'], std.asciiLower(x)) then std.parseJson(std.asciiLower(x))
      else if std.member('[+-.0123456789', x[0]) then std.parseYaml(x)
      else x;
    { [key]: value(data[key]) for key in std.objectFields(data) },

  // Something that nodes share. Its `id` is what their keys name it by; `uses` are those it names.
  component(type, name='', data={}, uses=[])::
    assert check.entry('component(type, name, data, uses)', type, name, data, uses);
    {
      id: if name == '' then type else type + ':' + name,
      entries: join([used.entries for used in uses]) + [{ type: type, name: name, data: data }],
    },

  node(type, name='', data={}, uses=[], inputs=1, outputs=1)::
    local call = 'node(type, name, data, uses, inputs, outputs)';
    assert check.entry(call, type, name, data, uses);
    assert check.ports(call, 'inputs', inputs) && check.ports(call, 'outputs', outputs);
    wc.component(type, name, data, uses) {
      local ports(n) = [{ node: self_.id, port: port } for port in count(n)],
      local self_ = self,
      edges: [],
      inputs: ports(inputs),
      outputs: ports(outputs),
    },

  source(type, name='', data={}, uses=[])::
    assert check.entry('source(type, name, data, uses)', type, name, data, uses);
    wc.node(type, name, data, uses, inputs=0),

  sink(type, name='', data={}, uses=[])::
    assert check.entry('sink(type, name, data, uses)', type, name, data, uses);
    wc.node(type, name, data, uses, outputs=0),

  // One input to `n` outputs. Its type is seldom another, and so comes last.
  fanout(name, n, type='FanoutTensors')::
    local call = 'fanout(name, n, type)';
    assert check.ports(call, 'n', n) && check.entry(call, type, name, {}, []);
    wc.node(type, name, { multiplicity: n }, outputs=n),

  // `n` inputs to one output.
  fanin(type, name, n, data={})::
    local call = 'fanin(type, name, n, data)';
    assert check.object(call, 'data', data) && check.entry(call, type, name, data, []) && check.ports(call, 'n', n);
    wc.node(type, name, data { multiplicity: n }, inputs=n),

  // Parts side by side: their ports in order.
  beside(parts)::
    assert check.list('beside(parts)', 'parts', parts) && check.parts('beside(parts)', parts);
    beside(parts),

  // Parts one after another: all outputs of each to the inputs of the next, in order.
  // A null, such as an `if` without `else` gives, is left out.
  pipeline(stages)::
    assert check.list('pipeline(stages)', 'stages', stages);
    local parts = [part for part in stages if part != null];
    assert check.parts('pipeline(stages)', parts);
    local end(index) = if std.length(parts) == 0 then error 'wc.pipeline(stages): there is no part' else parts[index];
    local link(from, to) =
      assert std.length(from) == std.length(to) : 'wc.pipeline(stages): cannot join outputs %s to inputs %s' % [from, to];
      [{ tail: from[i], head: to[i] } for i in count(std.length(from))];
    local last = std.length(parts) - 1;
    beside(parts) {
      edges+: join([link(parts[i].outputs, parts[i + 1].inputs) for i in count(last)]),
      inputs: end(0).inputs,
      outputs: end(last).outputs,
    },

  // One output of a part, to start a further pipeline from. An output may feed any number.
  output(part, index=0)::
    assert check.output('output(part, index)', part, index);
    part { inputs: [], outputs: [part.outputs[index]] },

  // Likewise, but without the part's nodes, which the graph must get from elsewhere. A large graph
  // evaluates faster if what many branches share is not repeated in each.
  port(part, index=0)::
    assert check.output('port(part, index)', part, index);
    { entries: [], edges: [], inputs: [], outputs: [part.outputs[index]] },

  // The configuration that runs a part. What several branches share is listed once.
  main(part, engine='Pgrapher')::
    assert check.part('main(part, engine)', 'part', part) && check.string('main(part, engine)', 'engine', engine);
    local once(list) = std.set(list, std.manifestJsonMinified);
    once(part.entries) + [
      { type: 'wire-cell', data: { apps: [engine] } },
      // Wire-Cell's tools take the edges from the last entry.
      { type: engine, data: { edges: once(part.edges) } },
    ],
}
