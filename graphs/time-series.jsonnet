// From a MintPy project's stack of interferograms to its velocity map: the steps modify_network to
// velocity of smallbaselineApp.py.
//
//   wcflow run time-series.jsonnet -A input=. -A output=. -A template=site.cfg
//
// A step that the settings turn off passes its input on.

local wc = import 'wcflow.libsonnet';

function(input, output, template=null, norm=null, block_rows=null, device='cpu')
  local placed(type, name='') = wc.node(type, name, data={ device: device });

  wc.main(wc.pipeline([
    wc.source('ProjectSource', data={ input: input, template: template, norm: norm }),
    wc.node('ModifyNetwork'),
    wc.node('ReferencePoint'),
    wc.node('StackTiles', data={ block_rows: if block_rows != null then wc.number('block_rows', block_rows) }),
    wc.node('ReadStack'),
    wc.node('QuickOverview'),
    placed('Inversion'),
    wc.node('JoinTiles'),
    wc.node('GoodPixels'),
    placed('CorrectDrift'),
    wc.node('CorrectDelay', 'tides', data={ delay: 'tides' }),
    wc.node('CorrectDelay', 'troposphere', data={ delay: 'troposphere' }),
    wc.node('FitRamp', data={ spool: output }),
    placed('Deramp', 'series'),
    placed('DemError'),
    wc.node('ResidualRms', data={ spool: output }),
    placed('Deramp', 'residuals'),
    wc.node('ReferenceDate'),
    placed('Velocity'),
    placed('WeatherVelocity'),
    wc.sink('ProjectSink', data={ output: output }),
  ]))
