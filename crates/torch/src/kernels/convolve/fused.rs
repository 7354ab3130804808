//! Launches `convolve.cu` round libtorch's FFTs.

use wcflow_array::fft::{self, Form, max_result};
use wcflow_tpc::convolve::Convolution;

use super::{Filter, Filtered};
use crate::fused::prelude::*;
use crate::kernels::lines::{MEDIAN_BYTES, line_bytes};

arguments! {
    struct Framing {
        input: i32,
        lead: i32,
        padded: i32,
        roll: i32,
        output: i32,
    }

    struct Convolve<'a> {
        from: In<'a>,
        to: Out<'a>,
        along: In<'a>,
        across: In<'a>,
        plane: In<'a>,
        faults: Out<'a>,
        rows: Framing,
        ticks: Framing,
        is_int16: i32,
        subtracts_median: i32,
        scale: f32,
        limit: f32,
    }
}

pub(crate) const FAMILY: Family =
    Family { source: "convolve.cu", layouts: &[Framing::LAYOUT, Convolve::LAYOUT], trial };

impl From<fft::Framing> for Framing {
    fn from(own: fft::Framing) -> Self {
        Self {
            input: own.input as i32,
            lead: own.lead as i32,
            padded: own.padded as i32,
            roll: own.roll as i32,
            output: own.output as i32,
        }
    }
}

pub(super) fn convolve(
    program: &Program,
    filter: &Filter,
    input: &Tensor,
    cx: &Context,
) -> Result<Option<Filtered>> {
    let plan = &filter.plan;
    let [rows, ticks] = plan.framing;
    let batch = &input.shape()[..input.shape().len() - 2];
    let count: usize = batch.iter().product();
    let padded_rows = Grid::of(count * rows.padded);
    let output_rows = Grid::of(count * rows.output);
    let for_median = usize::from(plan.baseline[1]) * (line_bytes(ticks.input, 4) + MEDIAN_BYTES);
    let padding = padded_rows.sharing(for_median);
    let lengths = [rows.padded, rows.output, ticks.padded, ticks.output];
    if !(fit_ints(&lengths) && program.fits(padding) && program.fits(output_rows)) {
        return Ok(None);
    }

    let takes_spectra = filter.from == Form::Spectra;
    let is_int16 = input.dtype() == DType::I16 && !takes_spectra;
    let x = Packed::of(input, if is_int16 { DType::I16 } else { DType::F32 })?;
    let along = Packed::optional(filter.along.as_ref(), Kind::Float)?;
    let across = Packed::optional(filter.across.as_ref(), Kind::Float)?;
    let plane = Packed::optional(filter.plane.as_ref(), Kind::ComplexFloat)?;
    let faults = program.zeros(Kind::Int, &[2])?;
    let (lengths, over) = filter.transform();
    // The factors bring the division by the length, so that no transform makes a pass for it.
    let scale = if takes_spectra { 1.0 } else { 1.0 / lengths.iter().product::<i64>() as f64 };
    let launch = |kernel, grid, from: In, to: &Packed| {
        let arguments = Convolve {
            from,
            to: to.output(),
            along: In::optional(&along),
            across: In::optional(&across),
            plane: In::optional(&plane),
            faults: faults.output(),
            rows: rows.into(),
            ticks: ticks.into(),
            is_int16: is_int16.into(),
            subtracts_median: plan.baseline[1].into(),
            scale: scale as f32,
            limit: max_result(DType::F32) as f32,
        };
        // SAFETY: each call below gives arrays of the shapes that the plan's framings say.
        unsafe { program.launch(kernel, grid, &arguments, cx) }
    };

    let padded = |kind, len| program.blank(kind, &[count, rows.padded, len]);
    let bins;
    if takes_spectra {
        bins = padded(Kind::ComplexFloat, filter.bins())?;
        launch("filter_spectra", padded_rows, x.input(), &bins)?;
    } else {
        let samples = padded(Kind::Float, ticks.padded)?;
        launch("pad_rows", padding, x.input(), &samples)?;
        let spectrum = samples.into_tensor().f_fft_rfftn(&lengths[..], over, "backward")?;
        bins = Packed::new(&spectrum, Kind::ComplexFloat)?;
        launch("filter_bins", padded_rows, In::ABSENT, &bins)?;
    }

    let bins = bins.into_tensor();
    let (kernel, result) = match filter.to {
        Form::Spectra => ("crop_spectra", bins.f_fft_ifft(None, -2, "forward")?),
        _ => ("crop_samples", bins.f_fft_irfftn(&lengths[..], over, "forward")?),
    };
    let images = program.blank(Kind::Float, &plan.output_shape(batch))?;
    launch(kernel, output_rows, Packed::new(&result, result.kind())?.input(), &images)?;
    Ok(Some(Filtered { images: images.into_tensor(), faults: faults.into_tensor() }))
}

/// A deconvolution that gives spectra, and a filter that takes them.
fn trial(_: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let rows = fft::Framing { input: 9, lead: 2, padded: 14, roll: 3, output: 11 };
    let ticks = fft::Framing { input: 577, lead: 0, padded: 600, roll: 0, output: 600 };
    let plan = Convolution {
        framing: [rows, ticks],
        across: true,
        transposed: false,
        baseline: [false, true],
        dtype: DType::F32,
    };
    let mut gains =
        |dtype, shape: &[usize]| unwrap(&dice.uniform(dtype, shape, 0.5, 1.5)?).map(Some);
    let first = Filter {
        plan,
        from: Form::Samples,
        to: Form::Spectra,
        along: None,
        across: None,
        plane: gains(DType::C32, &[14, 301])?,
    };
    let framing = [
        fft::Framing::plain(11, 11, 11),
        fft::Framing { input: 600, roll: 77, output: 555, ..ticks },
    ];
    let second = Filter {
        plan: Convolution { framing, across: false, baseline: [false; 2], ..plan },
        from: Form::Spectra,
        to: Form::Samples,
        along: gains(DType::F32, &[301])?,
        across: gains(DType::F32, &[11, 1])?,
        plane: None,
    };
    let spectra = first.apply(&dice.uniform(DType::I16, &[2, 9, 577], 800.0, 1000.0)?, cx)?;
    let between = crate::wrap(spectra.shallow_clone(), DType::F32, cx.device())?;
    Ok(vec![spectra, second.apply(&between.into(), cx)?])
}
