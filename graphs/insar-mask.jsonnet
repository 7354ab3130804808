// Makes the mask layer of a NISAR InSAR product from two RSLC files and their offsets.
//
//   wcflow run insar-mask.jsonnet -A reference=ref.h5 -A secondary=sec.h5 \
//     -A range_offset=range.off -A azimuth_offset=azimuth.off -A output=mask.h5
//
// With `-A product=RIFG.h5` the mask has that product's grid. Without `output` it goes into it.

local wc = import 'wcflow.libsonnet';

function(
  reference,
  secondary,
  range_offset,
  azimuth_offset,
  output=null,
  frequency='A',
  azimuth_looks=1,
  range_looks=1,
  azimuth_indices=null,
  range_indices=null,
  block_rows=null,
  device='cpu',
  product=null,
  product_group='interferogram',
)
  // `-A` gives a list as text, with or without its brackets.
  local numbers(name, value) =
    if !std.isString(value) then value
    else [
      wc.number(name, word)
      for word in std.split(std.strReplace(std.stripChars(value, '[] '), ',', ' '), ' ')
      if word != ''
    ];

  wc.main(wc.pipeline([
    wc.source('OffsetSource', data={
      reference: reference,
      secondary: secondary,
      range_offset: range_offset,
      azimuth_offset: azimuth_offset,
      frequency: frequency,
      azimuth_looks: wc.number('azimuth_looks', azimuth_looks),
      range_looks: wc.number('range_looks', range_looks),
      azimuth_indices: numbers('azimuth_indices', azimuth_indices),
      range_indices: numbers('range_indices', range_indices),
      product: product,
      product_group: product_group,
      block_rows: if block_rows != null then wc.number('block_rows', block_rows),
    }),
    wc.node('InsarMask', data={ device: device }),
    if output != null then wc.sink('MaskSink', data={ output: output })
    else if product == null then error 'give the argument "output", or a "product" to write the mask into'
    else wc.sink('ProductMaskSink', data={ product: product, frequency: frequency, product_group: product_group }),
  ]))
