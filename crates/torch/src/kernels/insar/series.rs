//! The products that the steps after the inversion come to. Scenes stay on the host, so each ends in
//! a read.

use tch::{Kind, Tensor};
use wcflow_core::prelude::{Array, Context, Deserialize, Map, Registry, Result};
use wcflow_insar::series::{self, Kernels, Matrix};

use super::list;
use crate::kernels::twin::twin;
use crate::{read, upload};

const KERNELS: Kernels = Kernels { project, subtract };

twin!(CorrectDrift: series::CorrectDrift, kernels = KERNELS);
twin!(Deramp: series::Deramp, kernels = KERNELS);
twin!(DemError: series::DemError, kernels = KERNELS);
twin!(Velocity: series::Velocity, kernels = KERNELS);
twin!(WeatherVelocity: series::WeatherVelocity, kernels = KERNELS);

pub fn register(registry: &mut Registry) {
    registry.device_map::<CorrectDrift>("CorrectDrift");
    registry.device_map::<Deramp>("Deramp");
    registry.device_map::<DemError>("DemError");
    registry.device_map::<Velocity>("Velocity");
    registry.device_map::<WeatherVelocity>("WeatherVelocity");
    for name in ["CorrectDrift", "Deramp", "DemError", "Velocity", "WeatherVelocity"] {
        registry.needs_float64(name);
    }
}

/// In float64, with the pixels on one axis.
fn images(array: &Array, cx: &Context) -> Result<Tensor> {
    Ok(upload(array, cx.device())?.f_flatten(1, -1)?.f_to_kind(Kind::Double)?)
}

fn product(matrix: &Matrix, array: &Array, cx: &Context) -> Result<Tensor> {
    let entries = Vec::from_iter(matrix.row_iter().flat_map(|row| row.iter().copied()));
    let matrix = list(&entries, &[matrix.nrows() as i64, matrix.ncols() as i64], cx.device())?;
    Ok(matrix.f_mm(&images(array, cx)?)?)
}

fn project(matrix: &Matrix, series: &Array, cx: &Context) -> Result<Array> {
    read(&product(matrix, series, cx)?, cx)
}

fn subtract(series: &Array, matrix: &Matrix, amounts: &Array, cx: &Context) -> Result<Array> {
    let rest = images(series, cx)?.f_sub(&product(matrix, amounts, cx)?)?;
    read(&rest.f_to_kind(Kind::Float)?, cx)?.reshape(series.shape())
}
