// Turns a stack of unwrapped interferograms into a time series, as MintPy's invert_network does.
//
//   wcflow run inversion.jsonnet -A input=inputs/ifgramStack.h5 -A output=. \
//     -A template=smallbaselineApp.cfg
//
// An argument left null comes from the template, or else has MintPy's default.

local wc = import 'wcflow.libsonnet';

function(
  input,
  output,
  template=null,
  dataset=null,
  weight_func=null,
  min_norm_velocity=null,
  mask_dataset=null,
  mask_threshold=null,
  min_redundancy=null,
  water_mask=null,
  skip_reference=false,
  calc_cov=false,
  cov_ref_date=null,
  block_rows=null,
  device='cpu',
  norm=null,
  names=null,
  date_residuals=false,
)
  local number(name, value) = if value != null then wc.number(name, value);
  local boolean(value) =
    if !std.isString(value) then value
    else std.get({ 'true': true, yes: true, 'false': false, no: false }, std.asciiLower(value), value);
  local has_residuals = wc.flag('date_residuals', date_residuals);

  wc.main(wc.pipeline([
    wc.source('IfgramStackSource', data={
      input: input,
      template: template,
      dataset: dataset,
      weight_func: weight_func,
      min_norm_velocity: boolean(min_norm_velocity),
      mask_dataset: mask_dataset,
      mask_threshold: number('mask_threshold', mask_threshold),
      min_redundancy: number('min_redundancy', min_redundancy),
      water_mask: water_mask,
      skip_reference: boolean(skip_reference),
      calc_cov: boolean(calc_cov),
      cov_ref_date: if cov_ref_date != null then std.toString(cov_ref_date),
      norm: norm,
      names: if std.isString(names) then std.split(names, ',') else names,
      block_rows: number('block_rows', block_rows),
      tiles: true,
      keep_observations: has_residuals,
    }),
    wc.node('Inversion', data={ device: device }),
  ] + (if has_residuals then [wc.node('DateResiduals')] else []) + [
    wc.node('JoinTiles'),
    wc.sink('TimeSeriesSink', data={ output: output }),
  ]))
