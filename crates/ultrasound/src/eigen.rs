//! Eigenvectors of a Hermitian matrix.

use faer::{Mat, Side};
use wcflow_core::c64;
use wcflow_core::prelude::*;

/// Eigenvectors of an `n` by `n` matrix as rows: the `chosen` ones, counting from the greatest
/// eigenvalue. They are real if the matrix is.
pub fn eigenvectors(matrix: &[c64], n: usize, chosen: &[usize]) -> Result<Vec<c64>> {
    let failed = |_| anyhow!("the singular vectors of x do not converge");
    // The solver's eigenvalues rise.
    let entries = chosen.iter().flat_map(|rank| (0..n).map(move |row| (row, n - 1 - rank)));
    if matrix.iter().all(|z| z.im == 0.0) {
        let real = Mat::from_fn(n, n, |row, column| matrix[row * n + column].re);
        let solution = real.self_adjoint_eigen(Side::Lower).map_err(failed)?;
        return Ok(entries.map(|at| solution.U()[at].into()).collect());
    }
    let complex = Mat::from_fn(n, n, |row, column| matrix[row * n + column]);
    let solution = complex.self_adjoint_eigen(Side::Lower).map_err(failed)?;
    Ok(entries.map(|at| solution.U()[at]).collect())
}
