//! Chooses among the DAS kernels, and launches them.

use std::f64::consts::TAU;

use serde_json::json;
use wcflow_ultrasound::das::{self, Algorithm, Problem};

use super::{check_peak, parts, real_type, samples, steps};
use crate::fused::prelude::*;
use crate::kind;

/// As in `staging.h`: the numbers in a row of the stage, and the rows after each record.
const ROW: usize = 64;
const SPARE: usize = 8;
/// As in `across_targets.cu`.
const TERMS: usize = 16;
/// The targets of a warp on staged frames.
const WARP_TARGETS: usize = 8;
/// The stage holds as many tiles of frames as fit in this, and at least one.
const STAGE_BYTES: usize = 1 << 30;
/// The most blocks along a grid's second axis.
const MAX_TILES: usize = 65535;
/// float32 counts the samples of a record exactly up to here.
const MAX_SAMPLES: usize = 1 << 24;

arguments! {
    struct Das<'a> {
        x: In<'a>,
        srcpos: In<'a>,
        srcdir: In<'a>,
        dstpos: In<'a>,
        offsets: In<'a>,
        weights: In<'a>,
        sparse_indices: In<'a>,
        previous: In<'a>,
        image: Out<'a>,
        turns: f64,
        taper: f64,
        alpha_re: f64,
        alpha_im: f64,
        beta_re: f64,
        beta_im: f64,
        channel_step: i64,
        event_step: i64,
        first_frame: i32,
        frames: i32,
        channels: i32,
        events: i32,
        samples: i32,
        terms: i32,
        targets: i32,
        width: i32,
    }

    struct Stage<'a> {
        x: In<'a>,
        stage: Out<'a>,
        overflow: Out<'a>,
        channel_step: i64,
        event_step: i64,
        sample_type: i32,
        first_frame: i32,
        frames: i32,
        channels: i32,
        events: i32,
        samples: i32,
    }
}

pub(crate) const ACROSS_TARGETS: Family =
    Family { source: "across_targets.cu", layouts: &[Das::LAYOUT], trial };
pub(crate) const ACROSS_FRAMES: Family =
    Family { source: "across_frames.cu", layouts: &[Das::LAYOUT, Stage::LAYOUT], trial };
pub(crate) const TENSOR_CORES: Family = Family { source: "tensor_cores.cu", ..ACROSS_FRAMES };

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    AcrossTargets,
    AcrossFrames,
    TensorCores,
}

/// The kernel for a problem.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    kernel: Kernel,
    /// The type of the numbers that it reads.
    sample: DType,
}

impl Choice {
    pub fn new(keys: &das::Das, problem: &Problem) -> Self {
        let own = match problem.x.dtype() {
            _ if keys.use_fp16 => DType::F16,
            DType::C32 => DType::F32,
            DType::C64 => DType::F64,
            real => real,
        };
        let is_staged = match keys.algorithm {
            _ if own == DType::F64 => false,
            Algorithm::Default => problem.frames * parts(problem) >= ROW / 2,
            asked => asked == Algorithm::AcrossFrames,
        };
        let is_dense_complex = problem.dtype.is_complex() && problem.sparse_indices.is_none();
        let (kernel, sample) = match own {
            _ if !is_staged => (Kernel::AcrossTargets, own),
            DType::F16 if is_dense_complex => (Kernel::TensorCores, own),
            DType::F16 => (Kernel::AcrossFrames, own),
            _ => (Kernel::AcrossFrames, DType::F32),
        };
        Self { kernel, sample }
    }

    /// Its name in the table of variants.
    pub fn variant(self, problem: &Problem) -> String {
        let field = if problem.dtype.is_complex() { "complex" } else { "real" };
        let sample = format!("{}{}", self.sample.kind(), 8 * self.sample.size());
        match self.kernel {
            Kernel::AcrossTargets => format!("das-targets-{field}-{sample}"),
            Kernel::AcrossFrames => format!("das-frames-{field}-{sample}"),
            Kernel::TensorCores => "das-tensor-cores".into(),
        }
    }
}

/// Where targets form a grid, a block gets a patch of it; else a run of them.
fn line_of_targets(problem: &Problem) -> usize {
    match *problem.dstpos.shape() {
        [.., _, width, _] if width >= WARP_TARGETS => width,
        _ => WARP_TARGETS,
    }
}

/// # Safety
/// The arguments' arrays must be those of the problem.
unsafe fn across_targets(
    program: &Program,
    problem: &Problem,
    arguments: Das,
    cx: &Context,
) -> Result<()> {
    let tile = program.variant.size("FRAMES")?;
    let shared = (4 * 32 * TERMS + 2 * program.threads * tile) * real_type(problem).size();
    for first in (0..problem.frames).step_by(MAX_TILES * tile) {
        let tiles = (problem.frames - first).div_ceil(tile).min(MAX_TILES);
        let grid = Grid::plane(problem.targets.div_ceil(32), tiles).sharing(shared);
        let arguments = Das { first_frame: first as i32, ..arguments };
        // SAFETY: the caller's promise.
        unsafe { program.launch("across_targets", grid, &arguments, cx) }?;
    }
    Ok(())
}

/// # Safety
/// As for [`across_targets`], with the samples in their own type.
unsafe fn across_frames(
    program: &Program,
    choice: Choice,
    problem: &Problem,
    arguments: Das,
    cx: &Context,
) -> Result<()> {
    let tile = ROW / parts(problem);
    let records = problem.channels * problem.events;
    let len = problem.samples + SPARE;
    let tile_bytes = records * len * ROW * choice.sample.size();
    let most = (STAGE_BYTES / tile_bytes).clamp(1, MAX_TILES);
    let width = line_of_targets(problem);
    let lines = problem.targets.div_ceil(width);
    let patches = width.div_ceil(WARP_TARGETS) * lines.div_ceil(program.warps());
    let overflow = program.zeros(Kind::Float, &[1])?;
    for first in (0..problem.frames).step_by(most * tile) {
        let tiles = (problem.frames - first).div_ceil(tile).min(most);
        let stage = program.blank(Kind::Uint8, &[tiles, tile_bytes])?;
        let staging = Stage {
            x: arguments.x,
            stage: stage.output(),
            overflow: overflow.output(),
            channel_step: arguments.channel_step,
            event_step: arguments.event_step,
            sample_type: match problem.x.dtype() {
                DType::F16 => 1,
                DType::I16 => 2,
                _ => 0,
            },
            first_frame: first as i32,
            frames: arguments.frames,
            channels: arguments.channels,
            events: arguments.events,
            samples: arguments.samples,
        };
        let turning = Grid::plane(records * len.div_ceil(32), tiles)
            .sharing(32 * (ROW + parts(problem)) * size_of::<f32>());
        let kernel =
            if choice.kernel == Kernel::TensorCores { "tensor_cores" } else { "across_frames" };
        let summing = Das { x: stage.input(), first_frame: first as i32, ..arguments };
        // SAFETY: the caller's promise, and the stage has a tile for each row of blocks.
        unsafe {
            program.launch("stage_frames", turning, &staging, cx)?;
            program.launch(kernel, Grid::plane(patches, tiles), &summing, cx)?;
        }
    }
    if choice.sample == DType::F16 { check_peak(overflow.into_tensor(), cx) } else { Ok(()) }
}

pub(super) fn beamform(
    program: &Program,
    choice: Choice,
    keys: &das::Das,
    problem: &Problem,
    taper: f64,
    cx: &Context,
) -> Result<Option<tch::Tensor>> {
    let Problem { frames, channels, events, targets, terms, .. } = *problem;
    let rows = (channels * events).saturating_mul(problem.samples + SPARE);
    if !fit_ints(&[frames, targets, terms, rows]) || problem.samples > MAX_SAMPLES {
        return Ok(None);
    }
    let is_staged = choice.kernel != Kernel::AcrossTargets;
    // The stage rounds to float16 by itself.
    let x = if is_staged { unwrap(problem.x)? } else { samples(keys, problem, cx)? };
    let x = Packed::new(&x, x.kind())?;
    let real = real_type(problem);
    let optional =
        |input: Option<&Tensor>, dtype| input.map(|own| Packed::of(own, dtype)).transpose();
    let srcpos = Packed::of(problem.srcpos, real)?;
    let srcdir = optional(problem.srcdir, real)?;
    let dstpos = Packed::of(problem.dstpos, real)?;
    let offsets = Packed::of(problem.offsets, real)?;
    let weights = Packed::of(problem.weights, real)?;
    let sparse_indices = optional(problem.sparse_indices, DType::I64)?;
    let previous = optional(problem.out, problem.dtype)?;
    let image = program.blank(kind(problem.dtype), &problem.shape)?;
    let [channel_step, event_step] = steps(keys, problem);
    let arguments = Das {
        x: x.input(),
        srcpos: srcpos.input(),
        srcdir: In::optional(&srcdir),
        dstpos: dstpos.input(),
        offsets: offsets.input(),
        weights: weights.input(),
        sparse_indices: In::optional(&sparse_indices),
        previous: In::optional(&previous),
        image: image.output(),
        turns: keys.wavenum / TAU,
        taper,
        alpha_re: problem.alpha.re,
        alpha_im: problem.alpha.im,
        beta_re: problem.beta.re,
        beta_im: problem.beta.im,
        channel_step,
        event_step,
        first_frame: 0,
        frames: frames as i32,
        channels: channels as i32,
        events: events as i32,
        samples: problem.samples as i32,
        terms: terms as i32,
        targets: targets as i32,
        width: line_of_targets(problem) as i32,
    };
    // SAFETY: the plan has checked every array against the problem's counts.
    unsafe {
        if is_staged {
            across_frames(program, choice, problem, arguments, cx)?;
        } else {
            across_targets(program, problem, arguments, cx)?;
        }
    }
    Ok(Some(image.into_tensor()))
}

/// A problem that the variant's name describes, with every optional input that it serves.
fn trial(variant: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let name = &variant.name;
    let is_dense = name.ends_with("tensor-cores");
    let is_complex = !name.contains("-real-");
    let is_staged = !name.contains("-targets-");
    let dtype = match name.rsplit('-').next() {
        Some("i16") => DType::I16,
        Some("f32") => DType::F32,
        Some("f64") => DType::F64,
        _ => DType::F16,
    };
    let mut node: super::Das = Dice::node(json!({
        "wavenum": 0.7,
        "complex_pairs": is_complex,
        "algorithm": if is_staged { 2 } else { 1 },
        "taper": 0.4,
        "alpha": 0.5,
        "beta": 2,
        "extra": ["srcdir", "out", "sparse_indices"],
    }))?;
    let frames = if is_staged { 67 } else { 5 };
    let [channels, events, rows, width] = [11, 3, 5, 9];
    let per_term = [if is_dense { events } else { 2 }, rows, width];
    let shape = [frames, channels, events, 41, 2];
    let mut inputs = vec![
        dice.uniform(dtype, &shape[..4 + usize::from(is_complex)], -99.0, 99.0)?,
        dice.uniform(DType::F32, &[channels, 3], -5.0, 5.0)?,
        dice.uniform(DType::F32, &[rows, width, 3], 0.0, 15.0)?,
        dice.uniform(DType::F32, &per_term, -12.0, 25.0)?,
        dice.uniform(DType::F32, &per_term, -1.0, 1.0)?,
        dice.tensor(DType::F32, &[channels, 4], |_, i| [0.0, 0.0, 1.0, 0.3][i % 4])?,
        dice.uniform(DType::F32, &[frames, rows, width], -9.0, 9.0)?,
    ];
    if !is_dense {
        inputs.push(dice.uniform(DType::I32, &per_term, 0.0, events as f64)?);
    }
    Ok(vec![unwrap(&node.join(inputs, cx)?)?])
}
