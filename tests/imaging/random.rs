//! Seeded inputs, which the tests of the device kernels share.

use std::fs::File;
use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::{Value, json};
use wcflow_core::c64;
use wcflow_core::prelude::*;
use wcflow_io::{ArchiveWriter, Container, npy};

pub const SCALARS: [DType; 4] = [DType::F32, DType::F64, DType::C32, DType::C64];

pub fn cast(array: Array, dtype: DType) -> Array {
    Context::standalone(1, |cx| array.cast(dtype, cx)).unwrap()
}

pub fn reals(array: &Array) -> Vec<f64> {
    cast(array.clone(), DType::F64).as_slice().unwrap().to_vec()
}

pub fn complexes(array: &Array) -> Vec<c64> {
    cast(array.clone(), DType::C64).as_slice().unwrap().to_vec()
}

pub fn table(shape: &[usize], value: impl FnMut(usize) -> f64) -> Array {
    Array::from_slice(shape, &Vec::from_iter((0..shape.iter().product()).map(value))).unwrap()
}

/// Within a share of the largest value, by the precision of `got`'s type unless `single`.
#[track_caller]
pub fn assert_close(got: &Array, want: &[c64], single: bool, what: impl std::fmt::Debug) {
    let double = !single && matches!(got.dtype(), DType::F64 | DType::C64);
    let limit =
        if double { 1e-10 } else { 2e-4 } * want.iter().fold(0.0, |most, z| z.norm().max(most));
    assert_eq!(got.len(), want.len(), "{what:?}");
    for (at, (got, want)) in complexes(got).iter().zip(want).enumerate() {
        assert!((got - want).norm() <= limit, "{got} is not {want} at {at}: {what:?}");
    }
}

pub struct Random(pub Xoshiro256PlusPlus);

/// A set of fields for an `.npz` file.
pub struct Fields {
    /// `Ex`, `Ey`, `Hx` and `Hy` as `(f, mode_index, x, y)`.
    pub components: [Array; 4],
    /// Boundaries if the set is staggered, else positions.
    pub grid: [Vec<f64>; 2],
    pub staggered: bool,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())].clone()
    }

    pub fn flip(&mut self) -> bool {
        self.0.random()
    }

    /// Real and imaginary parts from `low` to `high`.
    pub fn array(&mut self, dtype: DType, shape: &[usize], low: f64, high: f64) -> Array {
        let parts = [shape, &[1 + usize::from(dtype.is_complex())]].concat();
        let wide = if dtype.is_complex() { DType::C64 } else { DType::F64 };
        cast(
            table(&parts, |_| self.0.random_range(low..high)).reinterpret(wide, shape).unwrap(),
            dtype,
        )
    }

    /// The keys and inputs of a DAS, with delays in and out of the record, NaN and infinite.
    pub fn das(&mut self) -> (Value, Vec<Array>) {
        let dtype =
            self.pick(&[DType::I16, DType::F16, DType::F32, DType::F64, DType::C32, DType::C64]);
        let frames = self.pick(&[1, 2, 5, 17, 34]);
        let channels = self.pick(&[1, 3, 11]);
        let events = self.pick(&[1, 2, 7]);
        let samples = self.pick(&[2, 19, 300]);
        let rows = self.pick(&[1, 3]);
        let line = self.pick(&[1, 16, 37]);
        let trailing = self.flip();
        let pairs = !dtype.is_complex() && self.flip();
        let sparse = self.flip();
        let mut shape = vec![frames, channels, events, samples];
        shape.swap(1, 1 + usize::from(trailing));
        shape.extend(pairs.then_some(2));
        // The slope decides between one window of samples, several, and a gather.
        let terms = [if sparse { self.pick(&[1, 4, 50]) } else { events }, rows, line];
        let slope = self.pick(&[0.3, 2.6, 7.9]);
        let start = self.pick(&[-8.0, 30.0]);
        let wild = self.pick(&[f64::NAN, f64::INFINITY, -1e30, 1e30, 50.0, 50.0]);
        let offsets = table(&terms, |i| {
            if i % 23 == 22 {
                wild
            } else {
                start + slope * (i % line) as f64 + self.0.random::<f64>()
            }
        });
        let mut inputs = vec![
            self.array(dtype, &shape, -99.0, 99.0),
            self.array(DType::F32, &[channels, 3], -3.0, 3.0),
            self.array(DType::F32, &[rows, line, 3], 2.0, 6.0),
            cast(offsets, DType::F32),
            self.array(DType::F32, &terms, -1.0, 1.0),
        ];
        let mut extra = Vec::new();
        if self.flip() {
            extra.push("srcdir");
            inputs.push(self.array(DType::F32, &[channels, 4], 0.1, 0.9));
        }
        if sparse {
            extra.push("sparse_indices");
            inputs.push(self.array(DType::I32, &terms, 0.0, events as f64));
        }
        extra.push("out");
        inputs.push(self.array(DType::F32, &[frames, rows, line], -9.0, 9.0));
        let keys = json!({
            "wavenum": self.pick(&[0.0, 1.3, -0.7]), "alpha": self.pick(&[1.0, -0.5]), "beta": self.pick(&[0.0, 2.0]),
            "channels_trailing": trailing, "complex_pairs": pairs, "extra": extra,
            "use_fp16": !matches!(dtype, DType::F64 | DType::C64) && self.flip(),
        });
        (keys, inputs)
    }

    /// Fields at two frequencies, on an uneven grid from 0 to about 1.
    pub fn fields(
        &mut self,
        dtype: DType,
        modes: usize,
        cells: [usize; 2],
        staggered: bool,
    ) -> Fields {
        let grid = cells.map(|n| {
            let shifts = reals(&self.array(DType::F64, &[n + usize::from(staggered)], 0.0, 0.6));
            shifts.iter().enumerate().map(|(i, shift)| (i as f64 + shift) / n as f64).collect()
        });
        let components =
            std::array::from_fn(|_| self.array(dtype, &[2, modes, cells[0], cells[1]], -1.0, 1.0));
        Fields { components, grid, staggered }
    }
}

impl Fields {
    /// Writes the set with its axes in this order.
    pub fn save(&self, path: &Path, order: [usize; 4]) {
        let mut writer =
            ArchiveWriter::new(Container::Zip, File::create(path).unwrap(), path, 0).unwrap();
        Context::standalone(1, |cx| {
            for (name, field) in ["Ex", "Ey", "Hx", "Hy"].iter().zip(&self.components) {
                writer.add_array(name, &field.clone().permute(&order, cx)?, cx)?;
            }
            for (name, grid) in ["x", "y"].iter().zip(&self.grid) {
                let name = format!("{name}{}", if self.staggered { "_edges" } else { "" });
                writer.add_array(&name, &table(&[grid.len()], |i| grid[i]), cx)?;
            }
            writer.add_array("f", &table(&[2], |i| 2e14 + 1e13 * i as f64), cx)?;
            let dims = order.map(|axis| ["f", "mode_index", "x", "y"][axis].to_string());
            writer.add("dims.npy", &[], &npy::encode_strings(&dims), cx)?;
            writer.finish()
        })
        .unwrap();
    }
}
