//! Compares the lane FFTs with direct sums, at every SIMD level that this processor has.

use std::f64::consts::TAU;

use fearless_simd::prelude::*;
use rand::{RngExt, SeedableRng};
use wcflow_core::{c64, simd};

use super::real::RealFft;
use super::*;

fn check_length<S: Simd, T: Float>(simd: S, len: usize, tolerance: f64) {
    let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(len as u64);
    let count = Lanes::<S, T>::LEN - len % 2;
    let rows: Vec<T> = (0..count * len).map(|_| T::of(rng.random_range(-1.0..1.0))).collect();
    let fft = RealFft::<T>::new(len);
    let mut block = fft.block(simd);
    transpose::load(simd, &rows, zeros::<S, T>(simd)[0], &mut block.as_flattened_mut()[..len]);
    fft.forward(simd, &mut block);
    for (bin, &slot) in fft.slots.iter().enumerate().step_by(1 + len / 100) {
        let lane = bin % count;
        let term =
            |(t, x): (usize, &T)| c64::cis(-TAU * (t * bin) as f64 / len as f64) * x.cast::<f64>();
        let want: c64 = rows[lane * len..][..len].iter().enumerate().map(term).sum();
        let got = c64::new(block[slot][0][lane].cast(), block[slot][1][lane].cast());
        assert!((got - want).norm() < tolerance * (len as f64).sqrt(), "length {len}, bin {bin}");
    }
    fft.inverse(simd, &mut block);
    let mut back = vec![T::of(0.0); rows.len()];
    transpose::store::<S, T>(&block.as_flattened()[..len], &mut back, len, 0);
    for (x, y) in rows.iter().zip(back) {
        assert!((x.cast::<f64>() - y.cast::<f64>() / len as f64).abs() < tolerance, "length {len}");
    }
}

fn check_level<S: Simd>(simd: S) {
    for len in (1..=72).chain([169, 242, 500, 672, 1024, 1500, 2025, 6004, 6300]) {
        check_length::<S, f32>(simd, len, 3e-6);
        check_length::<S, f64>(simd, len, 1e-11);
    }
}

#[test]
fn real_transforms_agree_with_direct_sums() {
    #[cfg(target_arch = "x86_64")]
    {
        simd::level().as_avx512().into_iter().for_each(check_level);
        simd::level().as_avx2().into_iter().for_each(check_level);
    }
    check_level(simd::baseline());
}

#[test]
fn faster_sizes_are_the_next_with_small_factors() {
    let smooth = |&n: &usize| {
        [2, 3, 5, 7]
            .iter()
            .fold(n, |n, p| (0..20).fold(n, |n, _| if n % p == 0 { n / p } else { n }))
            == 1
    };
    for len in 1..7000 {
        assert_eq!(Some(faster_size(len)), (len..).find(smooth));
    }
}
