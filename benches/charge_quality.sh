#!/usr/bin/env bash
# Repeats the tables of docs/spng.md: simulates events, processes them, and scores the charge.
#
#   benches/charge_quality.sh target/release/wcflow
#
# WIRECELL_PATH must name a clone of WireCell/wire-cell-data.
set -euo pipefail

wcflow=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"

# A title, the arguments that both graphs take, the simulation's own, and the processing's own.
row() {
  "$wcflow" run simulate.jsonnet -q -L notice:off $2 $3
  "$wcflow" run adc-to-spng.jsonnet -q -A input=adc.npz $2 ${4:-}
  echo "== $1"
  "$wcflow" quality spng.npz truth.npz | sed '$d'
}

pdhd="-A detname=pdhd"
mixed="-A events=3 -A showers=1 -A blips=30"
row "10 events with showers and blips" "$pdhd" "-A events=10 -A showers=1 -A blips=30 -A seed=100"
row "busy, anode 3" "$pdhd -A tpcid=3" "-A events=3 -A tracks=100 -A showers=5 -A seed=101"
row "coherent noise" "$pdhd" "-A events=3 -A coherent=2 -A seed=103"
row "coherent noise, removed" "$pdhd" "-A events=3 -A coherent=2 -A seed=103" "-A remove_coherent=true"
for detname in pdhd-data pdsp sbnd uboone dune-vd; do
  row "$detname" "-A detname=$detname" "$mixed -A seed=102"
done
for angle in 0 20 40 60 70 80 85 88; do
  row "$angle degrees" "$pdhd" "-A events=3 -A angle=$angle -A seed=2$angle"
done
