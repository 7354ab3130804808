// Makes one anode's recorded waveforms fit for deconvolution. docs/spng.md gives the reasons.

local wc = import 'wcflow.libsonnet';

function(tpc) {
  local name = std.lstripChars(tpc.suffix, '_'),
  local on_anode(type, name, data={}, uses=[]) =
    wc.node(type, name, data { anode: tpc.anode.id, field_response: tpc.field.id }, [tpc.anode, tpc.field] + uses),
  local fill(stage, fill) = wc.node('FillMasked', stage + tpc.suffix, { fill: fill }),
  local resample = wc.node('ResampleFrame', name, { period: tpc.tick }),
  local coherent = on_anode('RemoveCoherent', name, { groups: tpc.noise_groups }),

  // Flaws are found before resampling, which would blur a glitch into something like a pulse.
  repair(remove_coherent):: wc.pipeline([
    on_anode('FindBadChannels', name, { elec_response: tpc.elec.id }, [tpc.elec]),
    // Shared noise and an undershoot would bend the line that is fitted, so they go first.
    if remove_coherent || tpc.rc != null then on_anode('FlattenBaseline', 'pedestal' + tpc.suffix, { level_only: true }),
    if remove_coherent then coherent,
    if tpc.rc != null then wc.node('RcFilter', 'undo' + tpc.suffix, { width: tpc.rc, undo: true }),
    on_anode('FlattenBaseline', name),
    resample,
    fill('adc', 'neighbours'),
  ]),

  // For Wire-Cell's recipes, which take the samples as they are unless `honour_masks`.
  plain(remove_coherent, honour_masks):: wc.pipeline([
    if honour_masks then fill('adc', 'baseline'),
    resample,
    if remove_coherent then coherent,
  ]),

  // Masked samples give no charge.
  zero_masked:: fill('signal', 'zero'),
}
