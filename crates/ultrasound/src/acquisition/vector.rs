//! Points and directions.

/// x along the probe, y across it, and z into the body.
pub type Vector = [f64; 3];

pub const AHEAD: Vector = [0.0, 0.0, 1.0];

#[inline(always)]
pub fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

#[inline(always)]
pub fn length(a: Vector) -> f64 {
    dot(a, a).sqrt()
}

#[inline(always)]
pub fn minus(a: Vector, b: Vector) -> Vector {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}

/// The point so far from `start` in a direction.
#[inline(always)]
pub fn along(start: Vector, direction: Vector, distance: f64) -> Vector {
    [0, 1, 2].map(|axis| start[axis] + distance * direction[axis])
}

pub fn unit(a: Vector) -> Vector {
    a.map(|x| x / length(a))
}

/// The direction that is turned from +z towards +x by `azimuth`, and towards +y by `elevation`.
pub fn steered(azimuth: f64, elevation: f64) -> Vector {
    [azimuth.sin() * elevation.cos(), elevation.sin(), azimuth.cos() * elevation.cos()]
}

/// The least and the greatest coordinate of some points on one axis.
pub fn extent(points: &[Vector], axis: usize) -> [f64; 2] {
    let values = || points.iter().map(|point| point[axis]);
    [values().fold(f64::INFINITY, f64::min), values().fold(f64::NEG_INFINITY, f64::max)]
}

pub fn span(points: &[Vector], axis: usize) -> f64 {
    let [low, high] = extent(points, axis);
    high - low
}
