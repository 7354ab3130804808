//! Random blocks, full of the values that are treated specially. The device's tests use them too.

use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use wcflow_core::prelude::*;
use wcflow_insar::absent;
use wcflow_insar::inversion::{Covariance, Mask, Network, Problem, Rules, StackBlock, Weighting};
use wcflow_insar::mask::{Grid, OffsetBlock, Swaths};

pub type Rng = rand_xoshiro::Xoshiro256PlusPlus;

pub fn rng(seed: u64) -> Rng {
    Rng::seed_from_u64(seed)
}

fn array<T: Element>(shape: &[usize], value: impl FnMut() -> T) -> Array {
    let values: Vec<_> = std::iter::repeat_with(value).take(shape.iter().product()).collect();
    Array::from_slice(shape, &values).unwrap()
}

fn swaths(rng: &mut Rng, most_lines: usize) -> Swaths {
    let lines = rng.random_range(1..most_lines);
    let samples = rng.random_range(1..1500);
    let count = rng.random_range(1..5);
    let mut table = |n: i64| {
        let mut edge = |n: i64| n * samples / count + rng.random_range(-9..9);
        let bounds: Vec<_> = (0..lines).map(|_| [edge(n), edge(n + 1)]).collect();
        rng.random_bool(0.9).then_some(bounds)
    };
    Swaths::new(lines, samples as usize, &(0..count).map(&mut table).collect::<Vec<_>>()).unwrap()
}

pub fn offset_block(rng: &mut Rng) -> OffsetBlock {
    // A stray offset into a tall image reaches more lines than are searched for their extremes.
    let most_lines = *[30, 30, 600].choose(rng).unwrap();
    let reference = swaths(rng, 30);
    let secondary = swaths(rng, most_lines);
    let mut indices = |len: usize| -> Vec<f64> {
        let quarters = 4 * len as i32;
        let all = rng.random();
        let mut any =
            |k| if all { k as f64 } else { f64::from(rng.random_range(-6..quarters + 6)) / 4.0 };
        (0..len).map(&mut any).collect()
    };
    let rows = indices(reference.lines());
    let columns = indices(reference.samples());
    let shape = [rows.len(), columns.len()];
    let mut offsets = || {
        let odd = [
            f64::NAN,
            f64::INFINITY,
            280.0,
            -1e6,
            4_294_967_296.0,
            -1e300,
            0.499_999_999_999_999_94,
        ];
        let dtype = *[DType::F32, DType::F64].choose(rng).unwrap();
        // With none, whole pieces of a row take the kernel's short cut.
        let share = *[0.0, 0.001, 0.01].choose(rng).unwrap();
        let values = array(&shape, || {
            if rng.random_bool(share) {
                *odd.choose(rng).unwrap()
            } else {
                f64::from(rng.random_range(-12..12)) / 4.0
            }
        });
        Context::standalone(1, |cx| values.cast(dtype, cx)).unwrap()
    };
    let azimuth = offsets();
    let range = offsets();
    let reached: Vec<_> = (0..secondary.lines()).filter(|_| rng.random_bool(0.9)).collect();
    let mut exceptions = |shape: [usize; 2]| {
        if rng.random_bool(0.8) {
            array::<u8>(&shape, || rng.random())
        } else {
            absent(DType::U8).unwrap()
        }
    };
    let layers =
        [azimuth, range, exceptions(shape), exceptions([reached.len(), secondary.samples()])];
    let grid = Arc::new(Grid { reference, secondary, columns });
    OffsetBlock { grid, rows, reached, layers: layers.map(Tensor::from), place: None }
}

fn network(rng: &mut Rng) -> Network {
    let dates = rng.random_range(2..12);
    let density = rng.random_range(0.3..1.0);
    let mut pairs = vec![[0, dates - 1]];
    for (a, step) in (0..dates).flat_map(|a| [1, 2, 2, 5].map(|step| (a, step))) {
        if a + step < dates && rng.random_bool(density) {
            pairs.push(if rng.random_bool(0.2) { [a + step, a] } else { [a, a + step] });
        }
    }
    Network::new(pairs, (1..dates).map(|_| rng.random_range(0.01..0.3)).collect()).unwrap()
}

fn rules(rng: &mut Rng, network: &Network) -> Rules {
    let is_phase = rng.random();
    let pairs = network.pairs().len();
    let mut by_pair = || (0..pairs).map(|_| rng.random_range(-2..3) as f32).collect::<Vec<_>>();
    let reference = by_pair();
    let medians = by_pair();
    let variance = if is_phase { Weighting::variance(9.0) } else { Weighting::Deviation };
    let weightings =
        [Weighting::None, variance.clone(), Weighting::Coherence, Weighting::Fisher(9.0)];
    let masks = [
        Mask::None,
        Mask::NonZero,
        Mask::AtLeast(0.1),
        Mask::Deviation { threshold: 0.5, medians },
    ];
    let date = rng.random_range(0..network.dates());
    Rules {
        is_phase,
        zero_is_gap: is_phase,
        reference,
        mask: masks.choose(rng).unwrap().clone(),
        weighting: weightings[..if is_phase { 4 } else { 2 }].choose(rng).unwrap().clone(),
        min_norm_velocity: rng.random(),
        min_redundancy: *[0.0, 0.0, 1.0, 1.5].choose(rng).unwrap(),
        scale: rng.random_range(-2.0..-0.5),
        covariance: rng.random_bool(0.3).then_some(Covariance { date, weighting: variance }),
    }
}

/// The problem comes first from `rng`, so that one seed gives the same problem at any `width`.
pub fn stack_block(rng: &mut Rng, width: usize) -> StackBlock {
    let network = network(rng);
    let rules = rules(rng, &network);
    let shape = [network.pairs().len(), 2, width];
    let gaps = *[0.0, 0.01, 0.4].choose(rng).unwrap();
    let mut values = |odd: &[f32], share: f64, usual: std::ops::Range<f32>| {
        array(&shape, || {
            if rng.random_bool(share) {
                *odd.choose(rng).unwrap()
            } else {
                rng.random_range(usual.clone())
            }
        })
    };
    // Deviations this uneven make the cut-off bite.
    let extremes = if rules.is_phase { [f32::NAN, 0.0, 1.0] } else { [f32::NAN, 0.0, 3e3] };
    let layers = [
        values(&[f32::NAN, f32::INFINITY, 0.0, 1.0], gaps, -30.0..30.0),
        values(&extremes, 0.3, 0.0..1.0),
        values(&[f32::NAN, 0.0, 2.0, 3.0], gaps, 0.1..0.5),
        array(&shape[1..], || Bool::from(rng.random_bool(0.95))),
    ];
    StackBlock {
        problem: Arc::new(Problem::new(network, rules).unwrap()),
        layers: layers.map(Tensor::from),
        reference_pixel: Some(width),
        first_row: 0,
        product: Arc::default(),
    }
}

/// One pixel's values in a layer whose last axes hold `pixels` pixels.
pub fn at(layer: &Array, pixel: usize, pixels: usize) -> Vec<f64> {
    layer.as_slice::<f32>().unwrap().iter().skip(pixel).step_by(pixels).map(|&x| x.into()).collect()
}

/// Equal to 1e-5 of the largest value, or of 1, with NaN in the same places.
pub fn close(got: &[f64], want: &[f64]) -> bool {
    let tolerance = 1e-5 * want.iter().fold(1.0, |most, x| x.abs().max(most));
    let near = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance || (a.is_nan() && b.is_nan());
    got.len() == want.len() && got.iter().zip(want).all(near)
}
