//! KernelConvolve.

mod chain;
mod fused;

pub(super) use fused::FAMILY;
use wcflow_array::fft::{Form, out_of_range};
use wcflow_core::prelude::*;
use wcflow_core::{Fusion, c64};
use wcflow_tpc::convolve::{self, Convolution};
use wcflow_tpc::response::Spectrum;

use crate::convert::check_later;
use crate::fused::or_chain;
use crate::{dims, kind, to_device, upload, wrap};

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct KernelConvolve {
    keys: convolve::KernelConvolve,
    #[serde(skip)]
    filter: Option<Filter>,
}

/// A convolution, with its spectrum on the device as factors that broadcast.
struct Filter {
    plan: Convolution,
    /// The forms of the input's rows and of the output's.
    from: Form,
    to: Form,
    /// Real, by bin.
    along: Option<tch::Tensor>,
    /// Real, by row.
    across: Option<tch::Tensor>,
    /// Complex, by row and bin.
    plane: Option<tch::Tensor>,
}

/// What a kernel gives.
struct Filtered {
    images: tch::Tensor,
    /// Two int32: whether the input has NaN, and whether the result is out of range.
    faults: tch::Tensor,
}

impl Filter {
    fn new(plan: Convolution, spectrum: &Spectrum, forms: [Form; 2], cx: &Context) -> Result<Self> {
        let [from, to] = forms;
        let mut filter = Self { plan, from, to, along: None, across: None, plane: None };
        let height = plan.framing[0].padded;
        let bins = filter.bins();
        if let Spectrum::Separable(gains) = spectrum {
            let across = &gains[usize::from(plan.transposed)];
            let along = &gains[usize::from(!plan.transposed)];
            ensure!(!gains.iter().flatten().any(|gain| gain.is_nan()), "the kernel holds NaN");
            let send = |shape: &[usize], gains: &[f64]| {
                upload(&Array::from_slice(shape, gains)?.cast(plan.dtype, cx)?, cx.device())
            };
            filter.along = Some(send(&[bins], &along[..bins])?);
            if across.iter().any(|&gain| gain != 1.0) {
                filter.across = Some(send(&[height, 1], across)?);
            }
        } else {
            let mut columns = Array::blank(DType::C64, &[bins, height])?;
            let values = columns.make_mut::<c64>()?;
            cx.for_each(values.chunks_exact_mut(height).enumerate(), |(bin, out)| {
                plan.column(spectrum, bin, out)
            });
            ensure!(!values.iter().any(|z| z.is_nan()), "the kernel holds NaN");
            let plane = columns.cast(plan.dtype.promote(DType::C32), cx)?.swap_axes(0, 1, cx)?;
            filter.plane = Some(upload(&plane, cx.device())?);
        }
        Ok(filter)
    }

    /// The bins of a row.
    fn bins(&self) -> usize {
        self.plan.framing[1].padded / 2 + 1
    }

    /// The lengths of the transform, and its axes.
    fn transform(&self) -> (Vec<i64>, &'static [i64]) {
        let first = usize::from(!self.plan.across);
        (dims(&self.plan.framing.map(|framing| framing.padded)[first..]), &[-2, -1][first..])
    }

    fn apply(&self, input: &Tensor, cx: &Context) -> Result<tch::Tensor> {
        let Convolution { dtype, transposed, baseline, .. } = self.plan;
        let is_served = dtype == DType::F32 && !transposed && !baseline[0];
        let Filtered { images, faults } = or_chain(
            is_served.then_some("convolve"),
            cx,
            |program| fused::convolve(program, self, input, cx),
            || chain::convolve(self, input),
        )?;
        check_later(faults, cx, move |faults, _| match *faults.as_slice::<i32>()? {
            [0, 0] => Ok(()),
            ref faults => Err(out_of_range(dtype, faults[0] != 0)),
        })?;
        Ok(images)
    }
}

impl Map for KernelConvolve {
    type In = Tensor;
    type Out = Tensor;

    fn fusion(&self) -> Option<Fusion> {
        Map::fusion(&self.keys)
    }

    fn fuse(&mut self) {
        Map::fuse(&mut self.keys);
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let keys = &self.keys;
        let Some(plan) = keys.plan(&input, cx)? else { return keys.relabel.apply(input) };
        self.filter.take_if(|filter| filter.plan != plan);
        let filter = super::once(&mut self.filter, || {
            Filter::new(plan, &keys.spectrum(&plan, cx)?, keys.forms(), cx)
        })?;
        let images = match input.shape() {
            [0, ..] => {
                let like = (kind(plan.dtype), to_device(cx.device()));
                tch::Tensor::f_zeros(dims(&plan.output_shape(&[0])), like)?
            }
            _ => filter.apply(&input, cx)?,
        };
        keys.relabel.apply(input.replace(wrap(images, plan.dtype, cx.device())?))
    }
}
