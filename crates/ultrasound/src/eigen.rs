//! Eigenvectors of a Hermitian matrix: reflections make it tridiagonal, and QL sweeps diagonal.

use wcflow_core::prelude::*;
use wcflow_core::{c64, vectorized};

fn direction(z: c64) -> c64 {
    if z.norm() > 0.0 { z / z.norm() } else { 1.0.into() }
}

/// In several partial sums, which fill a vector.
#[inline(always)]
fn dot(a: &[c64], b: &[c64]) -> c64 {
    let mut sums = [c64::default(); 8];
    let (a, a_rest) = a.as_chunks::<8>();
    let (b, b_rest) = b.as_chunks::<8>();
    for (a, b) in a.iter().zip(b) {
        for i in 0..8 {
            sums[i] += a[i] * b[i];
        }
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).sum()
}

/// `I - v·v*` on the last coordinates: `v` and its conjugate.
type Reflection = [Vec<c64>; 2];

/// Gives the diagonal of the tridiagonal form, the diagonal below it, and the reflections.
#[inline(always)]
fn tridiagonalise(mut a: Vec<c64>, n: usize) -> (Vec<f64>, Vec<c64>, Vec<Reflection>) {
    let mut below = vec![c64::default(); n];
    let mut reflections = Vec::new();
    for k in 1..n {
        let mut v: Vec<_> = (k..n).map(|i| a[i * n + k - 1]).collect();
        let length = v.iter().map(c64::norm_sqr).sum::<f64>().sqrt();
        if length < 1e-140 {
            continue;
        }
        below[k - 1] = -direction(v[0]) * length;
        let scale = (length * (length + v[0].norm())).sqrt().recip();
        v[0] -= below[k - 1];
        v.iter_mut().for_each(|v| *v *= scale);
        let (bar, mut w): (Vec<_>, _) = (v.iter().map(c64::conj).collect(), v.clone());
        for (w, row) in w.iter_mut().zip(a.chunks(n).skip(k)) {
            *w = dot(&row[k..], &v);
        }
        let half = dot(&bar, &w) / 2.0;
        w.iter_mut().zip(&v).for_each(|(w, v)| *w -= half * v);
        for (row, (&vi, &wi)) in a.chunks_mut(n).skip(k).zip(v.iter().zip(&w)) {
            for (y, (vj, wj)) in row[k..].iter_mut().zip(bar.iter().zip(&w)) {
                *y -= vi * wj.conj() + wi * vj;
            }
        }
        reflections.push([v, bar]);
    }
    ((0..n).map(|i| a[i * n + i].re).collect(), below, reflections)
}

/// Turns the diagonal `d` of a real tridiagonal matrix into its eigenvalues, and gives the
/// eigenvectors as rows. `e` is the diagonal below, and then a zero.
#[inline(always)]
fn diagonalise(d: &mut [f64], mut e: Vec<f64>) -> Result<Vec<f64>> {
    let n = d.len();
    let mut vectors: Vec<_> = (0..n * n).map(|i| f64::from(i % (n + 1) == 0)).collect();
    let negligible = f64::EPSILON * d.iter().chain(&e).fold(0.0, |most, x| x.abs().max(most));
    for l in 0..n {
        'sweeps: for sweep in 0.. {
            let m = (l..n).find(|&m| e[m].abs() <= negligible).unwrap_or(n - 1);
            if m == l {
                break;
            }
            ensure!(sweep < 200, "the singular vectors of x do not converge");
            let slope = (d[l + 1] - d[l]) / (2.0 * e[l]);
            let mut g = d[m] - d[l] + e[l] / (slope + slope.hypot(1.0).copysign(slope));
            let mut sin = 1.0;
            let mut cos = 1.0;
            let mut shift = 0.0;
            for i in (l..m).rev() {
                let f = sin * e[i];
                let b = cos * e[i];
                e[i + 1] = f.hypot(g);
                if e[i + 1] == 0.0 {
                    d[i + 1] = d[i + 1] - shift;
                    e[m] = 0.0;
                    continue 'sweeps;
                }
                sin = f / e[i + 1];
                cos = g / e[i + 1];
                g = d[i + 1] - shift;
                let r = (d[i] - g) * sin + 2.0 * cos * b;
                shift = sin * r;
                d[i + 1] = g + shift;
                g = cos * r - b;
                let (upper, lower) = vectors[i * n..][..2 * n].split_at_mut(n);
                for (x, y) in upper.iter_mut().zip(lower) {
                    (*x, *y) = (cos * *x - sin * *y, sin * *x + cos * *y);
                }
            }
            (d[l], e[l], e[m]) = (d[l] - shift, g, 0.0);
        }
    }
    Ok(vectors)
}

/// Eigenvectors of an `n` by `n` matrix as rows: the `chosen` ones, counting from the greatest
/// eigenvalue. They are real if the matrix is.
pub fn eigenvectors(
    matrix: Vec<c64>,
    n: usize,
    chosen: &[usize],
    cx: &Context,
) -> Result<Vec<c64>> {
    let (mut values, below, reflections) = vectorized(
        #[inline(always)]
        || tridiagonalise(matrix, n),
    );
    let sizes = below.iter().map(|z| z.norm()).collect();
    let vectors = vectorized(
        #[inline(always)]
        || diagonalise(&mut values, sizes),
    )?;
    let mut order: Vec<_> = (0..n).collect();
    order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));

    // These phases are what made the tridiagonal matrix real.
    let turn = |phase: &mut c64, &z: &c64| {
        Some(std::mem::replace(phase, direction(*phase * direction(z))))
    };
    let phases: Vec<_> = below.iter().scan(1.0.into(), turn).collect();
    let rows = cx.collect(chosen, |&rank| {
        let mut row: Vec<_> =
            phases.iter().zip(&vectors[order[rank] * n..]).map(|(p, x)| p * x).collect();
        vectorized(
            #[inline(always)]
            || {
                for [v, bar] in reflections.iter().rev() {
                    let tail = &mut row[n - v.len()..];
                    let along = dot(bar, tail);
                    tail.iter_mut().zip(v).for_each(|(y, v)| *y -= along * v);
                }
            },
        );
        row
    });
    Ok(rows.concat())
}
