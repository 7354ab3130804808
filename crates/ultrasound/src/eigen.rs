//! Eigenvectors of a Hermitian matrix: reflections make it tridiagonal, and QL sweeps diagonal.

use wcflow_core::c64;
use wcflow_core::prelude::*;

/// Makes the matrix real and tridiagonal. Gives its diagonal, the one below, and the basis as rows.
fn tridiagonal(mut a: Vec<c64>, n: usize) -> (Vec<f64>, Vec<f64>, Vec<c64>) {
    let direction = |z: c64| if z.norm() > 0.0 { z / z.norm() } else { 1.0.into() };
    let dot = |a: &[c64], b: &[c64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<c64>();
    let (mut below, mut reflections) = (vec![c64::default(); n], Vec::new());
    for k in 1..n {
        let mut v: Vec<_> = (k..n).map(|i| a[i * n + k - 1]).collect();
        let length = v.iter().map(c64::norm_sqr).sum::<f64>().sqrt();
        if length < 1e-140 {
            continue;
        }
        below[k - 1] = -direction(v[0]) * length;
        // Scaled so that the reflection is I - v·v*.
        let scale = (length * (length + v[0].norm())).sqrt().recip();
        v[0] -= below[k - 1];
        v.iter_mut().for_each(|v| *v *= scale);
        let bar: Vec<_> = v.iter().map(c64::conj).collect();
        let mut w: Vec<_> = a.chunks(n).skip(k).map(|row| dot(&row[k..], &v)).collect();
        let half = dot(&bar, &w) / 2.0;
        w.iter_mut().zip(&v).for_each(|(w, v)| *w -= half * v);
        for (row, (vi, wi)) in a.chunks_mut(n).skip(k).zip(v.iter().zip(&w)) {
            for (y, (vj, wj)) in row[k..].iter_mut().zip(bar.iter().zip(&w)) {
                *y -= vi * wj.conj() + wi * vj;
            }
        }
        reflections.push((k, v, bar));
    }
    let (mut basis, mut phase) = (vec![c64::default(); n * n], c64::from(1.0));
    for (i, row) in basis.chunks_mut(n).enumerate() {
        (row[i], phase) = (phase, direction(phase * direction(below[i])));
        for (k, v, bar) in reflections.iter().rev().filter(|(k, ..)| *k <= i) {
            let along = dot(bar, &row[*k..]);
            row[*k..].iter_mut().zip(v).for_each(|(y, v)| *y -= along * v);
        }
    }
    ((0..n).map(|i| a[i * n + i].re).collect(), below.iter().map(|z| z.norm()).collect(), basis)
}

/// The eigenvectors of an `n` by `n` matrix as rows, by falling eigenvalue. Real if it is real.
pub fn eigenvectors(matrix: Vec<c64>, n: usize) -> Result<Vec<c64>> {
    let (mut d, mut e, mut basis) = tridiagonal(matrix, n);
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
            let (mut sin, mut cos, mut shift) = (1.0, 1.0, 0.0);
            for i in (l..m).rev() {
                let (f, b) = (sin * e[i], cos * e[i]);
                e[i + 1] = f.hypot(g);
                if e[i + 1] == 0.0 {
                    (d[i + 1], e[m]) = (d[i + 1] - shift, 0.0);
                    continue 'sweeps;
                }
                (sin, cos, g) = (f / e[i + 1], g / e[i + 1], d[i + 1] - shift);
                let r = (d[i] - g) * sin + 2.0 * cos * b;
                shift = sin * r;
                (d[i + 1], g) = (g + shift, cos * r - b);
                let (upper, lower) = basis[i * n..][..2 * n].split_at_mut(n);
                for (x, y) in upper.iter_mut().zip(lower) {
                    (*x, *y) = (cos * *x - sin * *y, sin * *x + cos * *y);
                }
            }
            (d[l], e[l], e[m]) = (d[l] - shift, g, 0.0);
        }
    }
    let mut order: Vec<_> = (0..n).collect();
    order.sort_by(|&a, &b| d[b].total_cmp(&d[a]));
    Ok(order.into_iter().flat_map(|i| &basis[i * n..][..n]).copied().collect())
}
