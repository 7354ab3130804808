//! Fields on a plane, kept as their file stores them.

use std::path::PathBuf;
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Data, c64};

pub(crate) const LETTERS: [&str; 3] = ["x", "y", "z"];
pub(crate) const FREQUENCY: &str = "f";
pub(crate) const MODE: &str = "mode_index";

/// The two axes in the plane, `u` and `v`.
pub(crate) fn tangential(normal: usize) -> [usize; 2] {
    [[1, 2], [0, 2], [0, 1]][normal]
}

/// The names of `Eu`, `Ev`, `Hu` and `Hv`, which is the order of components everywhere.
pub(crate) fn component_names(normal: usize) -> [String; 4] {
    std::array::from_fn(|c| format!("{}{}", ["E", "H"][c / 2], LETTERS[tangential(normal)[c % 2]]))
}

/// Whether a staggered set has this component at the cell centres of axis `u` (0) or `v` (1).
pub(crate) fn is_centred(component: usize, axis: usize) -> bool {
    matches!(component, 0 | 3) == (axis == 0)
}

/// One sample of a component along an axis of the whole plane.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub position: f64,
    /// The stored sample that it equals, but for the sign of a mirror image.
    pub index: usize,
    pub sign: f64,
}

impl Sample {
    pub fn as_stored(positions: &[f64]) -> Vec<Self> {
        positions
            .iter()
            .enumerate()
            .map(|(index, &position)| Self { position, index, sign: 1.0 })
            .collect()
    }
}

/// One axis in the plane.
#[derive(Clone)]
pub(crate) struct Axis {
    /// One more than there are cells.
    pub boundaries: Vec<f64>,
    /// The monitor's extent.
    pub window: [f64; 2],
    /// For each component.
    pub samples: [Vec<Sample>; 4],
}

/// The middle, or else the start, of each cell.
pub(crate) fn positions(boundaries: &[f64], centred: bool) -> Vec<f64> {
    boundaries.windows(2).map(|b| if centred { (b[0] + b[1]) / 2.0 } else { b[0] }).collect()
}

pub(crate) fn require_increasing(name: &str, values: &[f64]) -> Result<()> {
    if let Some(value) = values.iter().find(|value| !value.is_finite()) {
        bail!("{name} has {value}; expected finite coordinates");
    }
    match values.windows(2).find(|pair| pair[0] >= pair[1]) {
        Some(pair) => {
            bail!("{name} has {} after {}; expected coordinates that increase", pair[1], pair[0])
        }
        None => Ok(()),
    }
}

/// The numbers of a real array.
pub(crate) fn numbers<T: Real>(name: &str, array: Array, cx: &Context) -> Result<Vec<T>> {
    Ok(array.cast(T::DTYPE, cx).with_context(|| name.to_string())?.as_slice()?.to_vec())
}

/// A named axis of an array.
#[derive(Clone)]
pub(crate) struct Dim {
    pub name: String,
    pub len: usize,
}

impl Dim {
    pub fn new(name: &str, len: usize) -> Self {
        Self { name: name.into(), len }
    }
}

/// All of a set but its bulk.
#[derive(Clone)]
pub(crate) struct Description {
    pub path: PathBuf,
    pub normal: usize,
    /// For each component, the name and the length of its stored axes. Only those in the plane
    /// can differ, as under a symmetry.
    pub dims: [Vec<Dim>; 4],
    /// For each component, whether its array has those axes in reverse.
    pub reversed: [bool; 4],
    pub frequencies: Vec<f64>,
    pub modes: Option<Vec<i64>>,
    pub axes: [Axis; 2],
    pub staggered: bool,
    pub asks_for_yee: bool,
    pub downsampled: bool,
    /// The factors of E and of H, by frequency and mode, or one for all.
    pub corrections: [Vec<c64>; 2],
}

impl Description {
    /// The length of a stored axis; 1 if there is none.
    pub fn length(&self, name: &str) -> usize {
        self.component_length(0, name)
    }

    /// The same, for any component.
    pub fn component_length(&self, component: usize, name: &str) -> usize {
        self.dims[component].iter().find(|dim| dim.name == name).map_or(1, |dim| dim.len)
    }

    /// A component's stride along an axis; 0 if it broadcasts.
    pub fn stride(&self, component: usize, name: &str) -> usize {
        let dims = &self.dims[component];
        let Some(at) = dims.iter().position(|dim| dim.name == name && dim.len != 1) else {
            return 0;
        };
        let faster = if self.reversed[component] { &dims[..at] } else { &dims[at + 1..] };
        faster.iter().map(|dim| dim.len).product()
    }

    pub fn plane(&self) -> [&'static str; 2] {
        tangential(self.normal).map(|axis| LETTERS[axis])
    }
}

/// The tangential fields of some modes or beams, with their grid and frequencies.
#[derive(Clone)]
pub struct FieldSet {
    pub(crate) description: Arc<Description>,
    pub(crate) fields: [Tensor; 4],
}

impl FieldSet {
    /// Takes components of the shape in the description; real ones become complex.
    pub(crate) fn new(description: Description, arrays: Vec<Tensor>, cx: &Context) -> Result<Self> {
        let f = &description.frequencies;
        if let Some(at) = (0..f.len()).find(|&i| f[..i].contains(&f[i])) {
            bail!("f has {:e} twice; expected frequencies without repeats", f[at]);
        }
        let dtype = arrays.iter().fold(DType::C32, |dtype, array| dtype.promote(array.dtype()));
        let fields = arrays.into_iter().map(|own| {
            if own.dtype() == dtype { Ok(own) } else { own.map_host(|array| array.cast(dtype, cx)) }
        });
        let fields = fields
            .collect::<Result<Vec<Tensor>>>()?
            .try_into()
            .ok()
            .context("expected 4 components")?;
        Ok(Self { description: Arc::new(description), fields })
    }

    /// `Eu`, `Ev`, `Hu` and `Hv` as stored, all complex64 or all complex128.
    pub fn fields(&self) -> &[Tensor; 4] {
        &self.fields
    }
}

impl Data for FieldSet {
    const KIND: &str = "field set";

    fn tensors_mut(&mut self) -> &mut [Tensor] {
        &mut self.fields
    }

    fn bytes(&self) -> usize {
        self.fields.iter().map(Tensor::size).sum()
    }
}
