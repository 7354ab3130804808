//! What this machine allows, as one line of JSON, with a thread on every processor.
//!
//!     cargo bench --workspace --bench limits [-- FILE.npz]
//!
//! With a file, it also gives the time to inflate that.

use std::hint::black_box;
use std::time::Instant;

use fearless_simd::prelude::*;
use wcflow::prelude::*;
use wcflow_array::fft::{Form, Framing, filter_lines};
use wcflow_core::with_simd;

use wcflow_io::ArrayFile;

fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The best of five rates at which all threads do `amount` each.
fn rate<S: Send>(amount: f64, prepare: impl Fn() -> S, work: impl Fn(&mut S) + Sync) -> f64 {
    let threads = threads();
    let mut states: Vec<_> = (0..threads).map(|_| prepare()).collect();
    let mut once = |_| {
        let start = Instant::now();
        std::thread::scope(|scope| {
            for state in &mut states {
                scope.spawn(|| work(state));
            }
        });
        amount * threads as f64 / start.elapsed().as_secs_f64()
    };
    (0..5).map(&mut once).fold(0.0, f64::max)
}

const ROUNDS: usize = 20_000_000;
/// Enough independent sums to hide the latency.
const CHAINS: usize = 12;

#[inline(always)]
fn multiply_add<S: Simd>(simd: S, rounds: usize) -> usize {
    let half = S::f32s::splat(simd, black_box(0.5));
    let mut sums = black_box([half; CHAINS]);
    for _ in 0..rounds {
        for sum in &mut sums {
            *sum = sum.mul_add(half, half);
        }
    }
    black_box(sums[0] + sums[1..].iter().fold(half, |a, &b| a + b));
    S::f32s::LEN
}

fn main() {
    let lanes = with_simd!(simd => multiply_add(simd, 0));
    let spin = |(): &mut ()| _ = with_simd!(simd => multiply_add(simd, ROUNDS));
    let fma = rate((ROUNDS * CHAINS * lanes) as f64, || (), spin);

    const BYTES: usize = 256 << 20;
    let copy = |[from, to]: &mut [Vec<u8>; 2]| black_box(to).copy_from_slice(from);
    let copied = rate(BYTES as f64, || [vec![1; BYTES], vec![2; BYTES]], copy);

    // There and back on rows of adc-to-spng's length, few enough to stay in cache.
    const LEN: usize = 6250;
    let framing = Framing::plain(LEN, LEN, LEN);
    let gains = [1.0; LEN / 2 + 1];
    let transform = |rows: &mut Array| {
        let filter =
            |cx: &Context| filter_lines(rows, Form::Samples, framing, [&[1.0], &gains], cx);
        Context::standalone(1, |cx| (0..20).for_each(|_| drop(black_box(filter(cx)))));
    };
    let ffts =
        rate(2.0 * 20.0 * 256.0, || Array::zeros(DType::F32, &[256, LEN]).unwrap(), transform);

    let inflate = |path: String| {
        let read = |cx: &Context| {
            let file = ArrayFile::open(path.as_ref(), cx).unwrap();
            let start = Instant::now();
            cx.for_each(Vec::from_iter(file.names()), |name| {
                drop(file.read_as_stored(name, cx).unwrap())
            });
            start.elapsed().as_secs_f64()
        };
        (0..3).map(|_| Context::standalone(threads(), read)).fold(f64::MAX, f64::min)
    };

    let mut limits = serde_json::json!({
        "float32_fma_per_s": fma, "copied_bytes_per_s": copied, "ffts_of_6250_per_s": ffts,
    });
    if let Some(path) = std::env::args().find(|word| word.ends_with(".npz")) {
        limits["inflate_s"] = inflate(path).into();
    }
    println!("{limits}");
}
