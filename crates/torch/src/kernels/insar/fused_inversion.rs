//! Launches `inversion.cu`.

use std::sync::Arc;

use wcflow_insar::inversion::{self, CUTOFF, Mask, Problem, StackBlock, Weighting};

use super::inversion::Answers;
use crate::fused::prelude::*;

/// The most blocks, which fill a large card; each thread then takes one pixel after another.
const MAX_BLOCKS: usize = 1024;
/// There are fewer blocks if their scratch would exceed this.
const SCRATCH_BYTES: usize = 1 << 30;
/// Up to this size, with which several blocks share a multiprocessor, a block's series stay in
/// shared memory.
const MAX_SERIES_BYTES: usize = 72 << 10;

arguments! {
    struct Pattern<'a> {
        steps: In<'a>,
        neighbours: In<'a>,
        targets: In<'a>,
        entries: In<'a>,
        entry_count: i32,
    }

    struct Rules<'a> {
        reference: In<'a>,
        medians: In<'a>,
        variance_roots: In<'a>,
        grid_first: f64,
        grid_last: f64,
        grid_step: f64,
        looks: f64,
        max_coherence: f64,
        min_redundancy: f64,
        scale: f64,
        least_coherence: f32,
        least_deviation: f32,
        unknown_deviation: f32,
        threshold: f32,
        weighting: i32,
        mask: i32,
        is_phase: i32,
        zero_is_gap: i32,
    }

    struct Network<'a> {
        links: In<'a>,
        norm: In<'a>,
        row_squares: In<'a>,
        pattern: Pattern<'a>,
        shifted: Pattern<'a>,
        margin: f64,
        cutoff: f64,
        dates: i32,
        pairs: i32,
        exempt: i32,
        never_cut: i32,
        full_redundancy: i32,
    }

    struct Inversion<'a> {
        observations: In<'a>,
        weight_source: In<'a>,
        mask: In<'a>,
        wanted: In<'a>,
        complete: Out<'a>,
        scratch: Out<'a>,
        series: Out<'a>,
        quality: Out<'a>,
        count: Out<'a>,
        is_cut: Out<'a>,
        network: Network<'a>,
        rules: Rules<'a>,
        pixels: i64,
        shares_series: i64,
    }
}

pub(crate) const FAMILY: Family = Family {
    source: "inversion.cu",
    layouts: &[Pattern::LAYOUT, Rules::LAYOUT, Network::LAYOUT, Inversion::LAYOUT],
    trial,
};

struct PatternEntries {
    steps: Entry,
    neighbours: Entry,
    targets: Entry,
    entries: Entry,
    entry_count: usize,
}

impl PatternEntries {
    fn new(pattern: &inversion::Pattern, writer: &mut TableWriter) -> Self {
        let step = |own: &inversion::Step| {
            [own.date, own.entries.start, own.entries.end, own.targets.start]
        };
        Self {
            steps: writer.add_ints(pattern.steps.iter().flat_map(step)),
            neighbours: writer.add_ints(pattern.neighbours.iter().copied()),
            targets: writer.add(pattern.targets.iter().copied()),
            entries: writer.add_ints(pattern.entries.iter().copied()),
            entry_count: pattern.neighbours.len(),
        }
    }

    fn on<'a>(&self, tables: &'a Tables) -> Pattern<'a> {
        Pattern {
            steps: tables.get(&self.steps),
            neighbours: tables.get(&self.neighbours),
            targets: tables.get(&self.targets),
            entries: tables.get(&self.entries),
            entry_count: self.entry_count as i32,
        }
    }
}

/// The fewest pairs at any date but the exempt one.
fn full_redundancy(network: &inversion::Network) -> i32 {
    let mut degrees = vec![0; network.dates()];
    network.pairs().iter().flatten().for_each(|&date| degrees[date] += 1);
    degrees.remove(network.exempt());
    degrees.into_iter().min().unwrap_or(0)
}

/// A problem on the device.
pub(super) struct ProblemTables {
    problem: Arc<Problem>,
    tables: Tables,
    pattern: PatternEntries,
    shifted: PatternEntries,
    links: Entry,
    norm: Entry,
    row_squares: Entry,
    reference: Entry,
    medians: Option<Entry>,
    variance_roots: Option<Entry>,
    complete: Packed,
}

impl ProblemTables {
    pub fn new(program: &Program, problem: &Arc<Problem>, cx: &Context) -> Result<Self> {
        let rules = problem.rules();
        let network = problem.network();
        let mut writer = TableWriter::default();
        let links = network.pairs().iter().chain(problem.norm_links());
        let factors = network.dates() + problem.pattern.neighbours.len();
        let own = Self {
            problem: problem.clone(),
            pattern: PatternEntries::new(&problem.pattern, &mut writer),
            shifted: PatternEntries::new(&problem.shifted_pattern, &mut writer),
            links: writer.add_ints(links.flatten().copied()),
            norm: writer.add(problem.norm.iter().copied()),
            row_squares: writer.add(problem.row_squares.iter().copied()),
            reference: writer.add(rules.reference.iter().copied()),
            medians: match &rules.mask {
                Mask::Deviation { medians, .. } => Some(writer.add(medians.iter().copied())),
                _ => None,
            },
            variance_roots: match &rules.weighting {
                Weighting::Variance(roots) => Some(writer.add(**roots)),
                _ => None,
            },
            tables: writer.upload(cx.device())?,
            complete: program.blank(Kind::Double, &[1 + factors])?,
        };
        if problem.never_cut && own.fits_ints() {
            // SAFETY: this kernel uses only the tables and `complete`.
            unsafe { program.launch("factorise_complete", Grid::of(1), &own.arguments(), cx) }?;
        }
        Ok(own)
    }

    fn fits_ints(&self) -> bool {
        let patterns = [&self.problem.pattern, &self.problem.shifted_pattern];
        fit_ints(&patterns.map(|pattern| pattern.targets.len() + pattern.neighbours.len()))
    }

    fn rules(&self) -> Rules<'_> {
        let rules = self.problem.rules();
        let optional =
            |entry: &Option<Entry>| entry.as_ref().map_or(In::ABSENT, |own| self.tables.get(own));
        // The numbers are those of the enums in `inversion.cu`.
        let (weighting, looks) = match rules.weighting {
            Weighting::None => (0, 0.0),
            Weighting::Coherence => (1, 0.0),
            Weighting::Fisher(looks) => (2, looks),
            Weighting::Variance(_) => (3, 0.0),
            Weighting::Deviation => (4, 0.0),
            Weighting::Given => (5, 0.0),
        };
        let (mask, threshold) = match rules.mask {
            Mask::None => (0, 0.0),
            Mask::NonZero => (1, 0.0),
            Mask::AtLeast(threshold) => (2, threshold),
            Mask::Deviation { threshold, .. } => (3, threshold),
        };
        let [grid_first, grid_last, grid_step] = Weighting::GRID;
        Rules {
            reference: self.tables.get(&self.reference),
            medians: optional(&self.medians),
            variance_roots: optional(&self.variance_roots),
            grid_first,
            grid_last,
            grid_step,
            looks,
            max_coherence: Weighting::MAX_COHERENCE,
            min_redundancy: rules.min_redundancy,
            scale: rules.scale,
            least_coherence: Weighting::LEAST_COHERENCE,
            least_deviation: Weighting::LEAST_DEVIATION,
            unknown_deviation: Weighting::UNKNOWN_DEVIATION,
            threshold,
            weighting,
            mask,
            is_phase: rules.is_phase.into(),
            zero_is_gap: rules.zero_is_gap.into(),
        }
    }

    /// The arguments for no pixels.
    fn arguments(&self) -> Inversion<'_> {
        let problem = &*self.problem;
        let network = Network {
            links: self.tables.get(&self.links),
            norm: self.tables.get(&self.norm),
            row_squares: self.tables.get(&self.row_squares),
            pattern: self.pattern.on(&self.tables),
            shifted: self.shifted.on(&self.tables),
            margin: problem.margin,
            cutoff: CUTOFF,
            dates: problem.network().dates() as i32,
            pairs: problem.network().pairs().len() as i32,
            exempt: problem.network().exempt() as i32,
            never_cut: problem.never_cut.into(),
            full_redundancy: full_redundancy(problem.network()),
        };
        Inversion {
            observations: In::ABSENT,
            weight_source: In::ABSENT,
            mask: In::ABSENT,
            wanted: In::ABSENT,
            complete: self.complete.output(),
            scratch: Out::ABSENT,
            series: Out::ABSENT,
            quality: Out::ABSENT,
            count: Out::ABSENT,
            is_cut: Out::ABSENT,
            network,
            rules: self.rules(),
            pixels: 0,
            shares_series: 0,
        }
    }

    pub fn invert(
        &self,
        program: &Program,
        block: &StackBlock,
        cx: &Context,
    ) -> Result<Option<Answers>> {
        let pixels: usize = block.shape()?.iter().product();
        if pixels == 0 || !self.fits_ints() {
            return Ok(None);
        }
        let dates = self.problem.network().dates();
        let per_thread = 3 * dates + self.pattern.entry_count.max(self.shifted.entry_count);
        let affordable = SCRATCH_BYTES / (per_thread * program.threads * size_of::<f64>());
        let blocks = pixels.div_ceil(program.threads).min(affordable).clamp(1, MAX_BLOCKS);
        let series_bytes = dates * program.threads * size_of::<f64>();
        let grid = Grid::of(blocks).sharing(if series_bytes <= MAX_SERIES_BYTES {
            series_bytes
        } else {
            0
        });

        let layers = block.named();
        let observations = Packed::of(layers.observations, DType::F32)?;
        let weight_source = Packed::of(layers.weight_source, DType::F32)?;
        let mask = Packed::of(layers.mask, DType::F32)?;
        let wanted = Packed::of(layers.wanted, DType::Bool)?;
        let scratch = program.blank(Kind::Double, &[per_thread, blocks * program.threads])?;
        let series = program.blank(Kind::Float, &[dates, pixels])?;
        let quality = program.blank(Kind::Float, &[pixels])?;
        let count = program.blank(Kind::Float, &[pixels])?;
        let is_cut = program.blank(Kind::Bool, &[pixels])?;
        let arguments = Inversion {
            observations: observations.input(),
            weight_source: weight_source.input(),
            mask: mask.input(),
            wanted: wanted.input(),
            scratch: scratch.output(),
            series: series.output(),
            quality: quality.output(),
            count: count.output(),
            is_cut: is_cut.output(),
            pixels: pixels as i64,
            shares_series: (grid.shared_bytes > 0).into(),
            ..self.arguments()
        };
        // SAFETY: `shape` has checked the layers that the rules use against this problem.
        unsafe { program.launch("invert_pixels", grid, &arguments, cx) }?;
        Ok(Some(Answers {
            series: series.into_tensor(),
            quality: quality.into_tensor(),
            count: count.into_tensor(),
            is_cut: is_cut.into_tensor(),
            covariance: None,
        }))
    }
}

/// A thin network with gaps, so that some pixels fall into subsets; without weights and with them.
fn trial(_: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let dates = 9;
    let pairs = (0..dates).flat_map(|date| [[date, date + 1], [date, date + 2]]);
    let pairs: Vec<_> = pairs.filter(|pair| pair[1] < dates).collect();
    let shape = [pairs.len(), 3, 47];
    let intervals = (1..dates).map(|_| dice.number(0.03, 0.2)).collect();
    let network = inversion::Network::new(pairs, intervals)?;
    let mut results = Vec::new();
    for weighting in [Weighting::None, Weighting::variance(9.0)] {
        let rules = inversion::Rules {
            is_phase: true,
            zero_is_gap: true,
            reference: vec![0.25; shape[0]],
            mask: Mask::AtLeast(0.1),
            min_norm_velocity: weighting == Weighting::None,
            weighting,
            min_redundancy: 1.0,
            scale: -0.5,
            covariance: None,
        };
        let block = StackBlock {
            problem: Arc::new(Problem::new(network.clone(), rules)?),
            layers: [
                dice.sparse(DType::F32, &shape, 0.9)?,
                dice.uniform(DType::F32, &shape, 0.0, 1.0)?,
                dice.uniform(DType::F32, &shape, 0.0, 1.0)?,
                dice.sparse(DType::Bool, &shape[1..], 0.95)?,
            ],
            reference_pixel: None,
            first_row: 0,
            product: Arc::default(),
        };
        for layer in &super::Inversion::default().map(block, cx)?.layers {
            results.push(unwrap(layer)?);
        }
    }
    Ok(results)
}
