//! One pixel by the definition: a singular value decomposition, with small values cut.

use faer::{Col, Mat};

use super::Network;

/// Singular values at or below this share of the largest count as 0.
pub const CUTOFF: f64 = 1e-5;

/// The solution of smallest norm at every date, and the rank.
///
/// Each observation is a pair's number, its value and the square root of its weight.
pub fn exact(
    network: &Network,
    min_norm_velocity: bool,
    observations: &[(usize, f64, f64)],
) -> (Vec<f64>, usize) {
    let mut design = Mat::zeros(observations.len(), network.dates() - 1);
    let mut values = Col::zeros(observations.len());
    for (index, &(pair, value, root)) in observations.iter().enumerate() {
        values[index] = root * value;
        for (unknown, entry) in network.row(pair, min_norm_velocity).into_iter().enumerate() {
            design[(index, unknown)] = root * entry;
        }
    }

    let mut series = vec![0.0; network.dates()];
    // Only weights that are not finite make it fail, and such a pixel has no solution.
    let Ok(svd) = design.thin_svd() else { return (series, 0) };
    let singular = svd.S().column_vector();
    let largest = singular.iter().copied().fold(0.0, f64::max);
    let rank = singular.iter().take_while(|&&value| value > CUTOFF * largest).count();
    for component in 0..rank {
        let amount = svd.U().col(component).transpose() * &values / singular[component];
        for (x, v) in series[1..].iter_mut().zip(svd.V().col(component).iter()) {
            *x += amount * v;
        }
    }
    if min_norm_velocity {
        for (k, dt) in network.intervals().iter().enumerate() {
            series[k + 1] = series[k] + series[k + 1] * dt;
        }
    }
    (series, rank)
}
