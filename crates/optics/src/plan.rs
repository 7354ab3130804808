//! What an overlap of two sets comes to, for the host's and the devices' kernels alike.
//!
//! For each slice, left component `c` pairs with right component `3 - c`. Left components 0 and 1
//! give the E×H half of the integral, and 2 and 3 the H×E half.

use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{c64, listed};

use crate::field_set::{Description, Dim, FREQUENCY, FieldSet, LETTERS, MODE};
use crate::keys::{Overlap, Precision};
use crate::labels::Labels;
use crate::quadrature;
pub use crate::quadrature::{Tables, Taps};

/// How one set is read.
pub struct Side<'a> {
    /// `Eu`, `Ev`, `Hu` and `Hv`.
    pub fields: &'a [Tensor; 4],
    /// What each node of the integration grid takes from each component.
    pub tables: Tables,
    /// The number of modes; 1 without a mode axis.
    pub modes: usize,
    /// Whether the fields are conjugated.
    pub conjugate: bool,
    set: &'a Description,
    /// The output's extra axes.
    extra: Vec<Dim>,
    /// The set's index of each common frequency.
    frequencies: Vec<usize>,
}

impl Side<'_> {
    /// The length and the stride of `u`, `v` and the modes in a stored component.
    pub fn axes(&self, component: usize) -> [(usize, usize); 3] {
        let [u, v] = self.set.plane();
        let length = |name| self.set.component_length(component, name);
        [u, v, MODE].map(|name| (length(name), self.set.stride(component, name)))
    }

    /// The first element of a slice in a stored component.
    pub fn start(&self, component: usize, slice: usize) -> usize {
        let count = self.frequencies.len();
        let mut start = self.frequencies[slice % count] * self.set.stride(component, FREQUENCY);
        let mut rest = slice / count;
        for Dim { name, len } in self.extra.iter().rev() {
            start += rest % len * self.set.stride(component, name);
            rest /= len;
        }
        start
    }

    /// The correction of a mode's E (0) or H (1), conjugated with the fields.
    pub fn factor(&self, field: usize, slice: usize, mode: usize) -> c64 {
        let all = &self.set.corrections[field];
        let f = self.frequencies[slice % self.frequencies.len()];
        let factor = all[(f * self.modes + mode) % all.len()];
        if self.conjugate { factor.conj() } else { factor }
    }
}

/// A checked pair of sets.
pub struct Plan<'a> {
    /// The left and the right set.
    pub sides: [Side<'a>; 2],
    /// The matrices in the output: one per common frequency and place on the extra axes.
    pub slices: usize,
    /// How many halves of the integral are computed.
    pub halves: usize,
    /// Whether the other half is the transpose of the first, conjugated if the left fields are.
    pub mirrored: bool,
    /// The factor of every sum.
    pub scale: f64,
    /// Whether products may be in float32.
    pub single: bool,
    /// The output's shape.
    pub shape: Vec<usize>,
    /// The output's axes.
    pub labels: Labels,
}

fn extra_axes(sets: [&Description; 2]) -> Result<Vec<Dim>> {
    let mut extra: Vec<Dim> = Vec::new();
    for Dim { name, .. } in sets.iter().flat_map(|set| &set.dims[0]) {
        let [a, b] = sets.map(|set| set.length(name));
        let [u, v] = sets[0].plane();
        let across = name == LETTERS[sets[0].normal] && a == 1 && b == 1;
        if across
            || [FREQUENCY, MODE, u, v].contains(&name.as_str())
            || extra.iter().any(|dim| dim.name == *name)
        {
            continue;
        }
        ensure!(
            a == b || a == 1 || b == 1,
            "axis {name:?} has length {a} in {:?} and {b} in {:?}, which do not broadcast; expected equal lengths or 1",
            sets[0].path,
            sets[1].path
        );
        extra.push(Dim::new(name, a.max(b)));
    }
    Ok(extra)
}

impl<'a> Plan<'a> {
    /// Checks the sets against each other.
    pub fn new(keys: &Overlap, pair: [&'a FieldSet; 2], cx: &Context) -> Result<Self> {
        let sets @ [left, right] = pair.map(|set| &*set.description);
        let a = &left.path;
        let b = &right.path;
        ensure!(
            left.normal == right.normal,
            "the normal is {} in {a:?} and {} in {b:?}; expected one plane",
            LETTERS[left.normal],
            LETTERS[right.normal]
        );
        ensure!(
            !left.downsampled,
            "{a:?}: monitor.interval_space is above 1; expected a left set that is not down-sampled"
        );
        let f: Vec<_> =
            left.frequencies.iter().copied().filter(|f| right.frequencies.contains(f)).collect();
        let [own, other] = sets.map(|set| listed(set.frequencies.iter().map(|f| format!("{f:e}"))));
        ensure!(
            !f.is_empty(),
            "there is no common frequency: {a:?} has {own} and {b:?} has {other}"
        );

        let extra = extra_axes(sets)?;
        let mut axes = extra.clone();
        axes.push(Dim::new(FREQUENCY, f.len()));
        let slices = Array::size_of(DType::U8, &Vec::from_iter(axes.iter().map(|axis| axis.len)))?;
        let modes = sets.map(|set| set.modes.clone());
        for (side, labels) in modes.iter().enumerate() {
            if let Some(labels) = labels {
                axes.push(Dim::new(&format!("{MODE}_{side}"), labels.len()));
            }
        }
        let (dims, shape) = axes.into_iter().map(|axis| (axis.name, axis.len)).unzip();

        let ([first, second], unit) =
            quadrature::build(left, right, keys.truncate_to_monitor_bounds, cx);
        let sides = [(0, first), (1, second)].map(|(i, tables)| Side {
            fields: &pair[i].fields,
            tables,
            modes: sets[i].length(MODE),
            conjugate: keys.conjugate && i == 0,
            set: sets[i],
            extra: extra.clone(),
            frequencies: f
                .iter()
                .filter_map(|f| sets[i].frequencies.iter().position(|own| own == f))
                .collect(),
        });
        let mirrored =
            keys.bidirectional && Arc::ptr_eq(&pair[0].description, &pair[1].description);
        // (x, z, y) is left-handed.
        let sign = if left.normal == 1 { -1.0 } else { 1.0 };
        Ok(Self {
            sides,
            slices,
            halves: if keys.bidirectional && !mirrored { 2 } else { 1 },
            mirrored,
            scale: sign * unit / if keys.bidirectional { 4.0 } else { 2.0 },
            single: keys.precision == Precision::Auto
                && pair.iter().any(|set| set.fields[0].dtype() == DType::C32),
            shape,
            labels: Labels { dims, f, modes },
        })
    }

    /// The nodes of the integration grid along `u` and `v`.
    pub fn nodes(&self) -> [usize; 2] {
        self.sides[0].tables[0].each_ref().map(Vec::len)
    }
}
