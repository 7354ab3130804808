//! One pixel by the definition: a singular value decomposition, with small values cut.

use wcflow_core::vectorized;

use super::Network;

/// Singular values at or below this share of the largest count as 0.
pub const CUTOFF: f64 = 1e-5;
/// Jacobi's method needs about ten sweeps; this ends it on input that is not finite.
const MOST_SWEEPS: usize = 60;
/// Columns are padded to whole vectors.
const WIDTH: usize = 16;

#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let mut sums = [0.0; WIDTH];
    for (a, b) in a.as_chunks::<WIDTH>().0.iter().zip(b.as_chunks::<WIDTH>().0) {
        for l in 0..WIDTH {
            sums[l] += a[l] * b[l];
        }
    }
    sums.iter().sum()
}

/// Rotates the columns, each `len` long, until their first `head` elements are orthogonal.
#[inline(always)]
fn orthogonalise(columns: &mut [f64], len: usize, head: usize) {
    for _ in 0..MOST_SWEEPS {
        let mut squares: Vec<_> = columns.chunks(len).map(|c| dot(&c[..head], c)).collect();
        // A column this far below the cut-off is rounding noise, and would never settle.
        let noise = 1e-28 * squares.iter().sum::<f64>();
        let mut settled = true;
        for j in 1..squares.len() {
            let (earlier, b) = columns[..(j + 1) * len].split_at_mut(j * len);
            for (i, a) in earlier.chunks_mut(len).enumerate() {
                let product = dot(&a[..head], b);
                let skew = product * product > 1e-26 * squares[i] * squares[j];
                if skew && squares[i].min(squares[j]) > noise {
                    let zeta = (squares[j] - squares[i]) / (2.0 * product);
                    let tan = zeta.signum() / (zeta.abs() + (1.0 + zeta * zeta).sqrt());
                    let cos = 1.0 / (1.0 + tan * tan).sqrt();
                    let sin = cos * tan;
                    for (a, b) in a.iter_mut().zip(&mut *b) {
                        (*a, *b) = (cos * *a - sin * *b, sin * *a + cos * *b);
                    }
                    squares[i] -= tan * product;
                    squares[j] += tan * product;
                    settled = false;
                }
            }
        }
        if settled {
            break;
        }
    }
}

/// The solution of smallest norm at every date, and the rank.
///
/// Each observation is a pair's number, its value and the square root of its weight.
pub fn exact(
    network: &Network,
    min_norm_velocity: bool,
    observations: &[(usize, f64, f64)],
) -> (Vec<f64>, usize) {
    // A column is the weighted design matrix's above the identity's, which records the rotations.
    let unknowns = network.dates() - 1;
    let head = observations.len().next_multiple_of(WIDTH);
    let len = head + unknowns;
    let mut values = vec![0.0; head];
    let mut columns = vec![0.0; unknowns * len];
    for (index, &(pair, value, root)) in observations.iter().enumerate() {
        values[index] = root * value;
        let row = network.row(pair, min_norm_velocity);
        columns.chunks_mut(len).zip(row).for_each(|(column, entry)| column[index] = root * entry);
    }
    columns.chunks_mut(len).enumerate().for_each(|(k, column)| column[head + k] = 1.0);
    vectorized(
        #[inline(always)]
        || orthogonalise(&mut columns, len, head),
    );

    let square = |column: &[f64]| dot(&column[..head], column);
    let least = CUTOFF * CUTOFF * columns.chunks(len).map(square).fold(0.0, f64::max);
    let mut series = vec![0.0; unknowns + 1];
    let mut rank = 0;
    for column in columns.chunks(len).filter(|column| square(column) > least) {
        let share = dot(&values, column) / square(column);
        series[1..].iter_mut().zip(&column[head..]).for_each(|(x, v)| *x += share * v);
        rank += 1;
    }
    if min_norm_velocity {
        for (k, dt) in network.intervals().iter().enumerate() {
            series[k + 1] = series[k] + series[k + 1] * dt;
        }
    }
    (series, rank)
}
