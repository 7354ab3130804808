//! Chooses the pairs.

use std::ops::RangeInclusive;

use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::algebra::Sum;
use super::dates::{Date, parse_pair};
use super::geometry::read_floats;
use super::lookup::pixel_at;
use super::masks::{Image, WATER, non_zero, nothing_made};
use super::project::{Inputs, Project, Survey, dates_of};
use super::settings::{DATE, NamedFile, finite, items, warn_of_strangers};
use crate::inversion::network::Subsets;
use crate::inversion::stack::{Stack, per_pair};
use crate::inversion::tiles::{Part, pieces};

const PAIR: &str = "two dates joined by _ or -";
/// Values read at once, unless a chunk has more.
const BAND: usize = 1 << 20;
/// Pixels by which a box of latitudes and longitudes grows in a radar image.
const MARGIN: f64 = 8.0;

/// A box, as the ends on each of two axes.
type Ends = [[f64; 2]; 2];

pub(super) struct PairRules {
    /// For each pair, whether the rules that need no raster keep it.
    keeps: Vec<bool>,
    min_coherence: Option<f64>,
    min_area_ratio: Option<f64>,
    keeps_tree: bool,
    mask: Option<Image>,
    box_in_degrees: Option<Ends>,
    box_in_pixels: Option<Ends>,
}

fn ends(text: &str) -> Option<Ends> {
    let two = |text| items(text, &[':']).map(finite).collect::<Option<Vec<_>>>()?.try_into().ok();
    items(text, &[',']).map(two).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn places(text: &str) -> Option<RangeInclusive<usize>> {
    let (first, last) = text.split_once(':').unwrap_or((text, text));
    let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    Some(first.min(last)..=first.max(last))
}

fn pairs_of(stack: &Stack) -> Vec<[Date; 2]> {
    let dates = dates_of(stack);
    stack.network.pairs().iter().map(|pair| pair.map(|date| dates[date].clone())).collect()
}

fn listed_pairs(file: NamedFile, cx: &Context) -> Result<Option<Vec<[Date; 2]>>> {
    if file.name.ends_with(".h5") {
        return file.read(cx, |path, cx| Ok(pairs_of(&Stack::open(path, "unwrapPhase", cx)?)));
    }
    file.first_column(PAIR, parse_pair, cx)
}

fn keeps_by_dates(inputs: &Inputs, cx: &Context) -> Result<Vec<bool>> {
    let Inputs { settings, stack, .. } = inputs;
    let pairs = pairs_of(stack);
    let file = settings.file("network.referenceFile", None);
    let listed = file.map(|file| listed_pairs(file, cx)).transpose()?.flatten();
    let most_days = settings.limit("network.tempBaseMax")?;
    let most_baseline = settings.limit("network.perpBaseMax")?;
    let most_apart = settings.limit("network.connNumMax")?;
    let no_places =
        settings.list("network.excludeIfgIndex", "a number, or a range as 3:5", places)?;
    let no_pairs = settings.list("network.excludeDate12", PAIR, parse_pair)?;
    let no_dates = settings.list("network.excludeDate", DATE, Date::parse)?;
    let start = settings.date("network.startDate")?;
    let end = settings.date("network.endDate")?;
    warn_of_strangers("network.excludeDate", &no_dates, &stack.dates, cx);
    for [first, second] in no_pairs.iter().filter(|pair| !pairs.contains(pair)) {
        cx.warn(format_args!(
            "mintpy.network.excludeDate12 has {}_{}, which is no pair of the stack",
            first.text, second.text
        ));
    }
    let is_wanted = |date: &Date| {
        !no_dates.contains(date)
            && start.as_ref().is_none_or(|start| date.time >= start.time)
            && end.as_ref().is_none_or(|end| date.time <= end.time)
    };
    let baselines = stack.baselines(cx)?;
    let keeps = |(m, pair): (usize, &[Date; 2])| {
        let [a, b] = stack.network.pairs()[m];
        let is_too_far = pair[1].days_since(&pair[0]).abs() > most_days
            || f64::from(baselines[m].abs()) > most_baseline
            || a.abs_diff(b) as f64 > most_apart;
        !is_too_far
            && listed.as_ref().is_none_or(|listed| listed.contains(pair))
            && !no_places.iter().any(|places| places.contains(&m))
            && !no_pairs.contains(pair)
            && pair.iter().all(is_wanted)
    };
    Ok(pairs.iter().enumerate().map(keeps).collect())
}

impl PairRules {
    pub fn read(inputs: &Inputs, cx: &Context) -> Result<Self> {
        let settings = &inputs.settings;
        let threshold = |flag, key, default| {
            let least = settings.number(key, default)?;
            anyhow::Ok(settings.flag(flag, false)?.then_some(least))
        };
        Ok(Self {
            keeps: keeps_by_dates(inputs, cx)?,
            min_coherence: threshold("network.coherenceBased", "network.minCoherence", 0.7)?,
            min_area_ratio: threshold("network.areaRatioBased", "network.minAreaRatio", 0.75)?,
            keeps_tree: settings.flag("network.keepMinSpanTree", true)?,
            mask: inputs.image("network.maskFile", WATER, &[], cx)?,
            box_in_degrees: settings.parsed("network.aoiLALO", "a box as S:N,W:E", ends)?,
            box_in_pixels: settings.parsed("network.aoiYX", "a box as y0:y1,x0:x1", ends)?,
        })
    }
}

/// The box that the rules look at, cut to the image.
fn area(project: &Project, cx: &Context) -> Result<Part> {
    let image = project.stack.image();
    let span = |values: &[f64], margin: f64| {
        let least = values.iter().copied().fold(f64::INFINITY, f64::min);
        [least - margin, values.iter().copied().fold(least, f64::max) + margin]
    };
    let (key, ends) = match (project.pairs.box_in_degrees, project.pairs.box_in_pixels) {
        (Some([[south, north], [west, east]]), _) => {
            let corners = [[south, west], [south, east], [north, west], [north, east]];
            let corners = corners.iter().map(|&corner| pixel_at(project, corner, cx));
            let corners = corners.collect::<Result<Vec<_>>>().context("mintpy.network.aoiLALO")?;
            let margin = if project.is_geocoded() { 0.0 } else { MARGIN };
            let along = |axis: usize| Vec::from_iter(corners.iter().map(|corner| corner[axis]));
            ("aoiLALO", [0, 1].map(|axis| span(&along(axis), margin)))
        }
        (None, Some(ends)) => ("aoiYX", ends.map(|ends| span(&ends, 0.0))),
        (None, None) => return Ok(image.map(|len| 0..len)),
    };
    let part = [0, 1].map(|axis| ends[axis][0] as usize..image[axis].min(ends[axis][1] as usize));
    ensure!(
        !part.iter().any(|range| range.is_empty()),
        "mintpy.network.{key} gives the rows {:?} and columns {:?}, which miss the image of {image:?}",
        ends[0],
        ends[1]
    );
    Ok(part)
}

/// The pixels that a mean is taken over.
struct Region<'a> {
    area: Part,
    mask: Option<&'a Image>,
    /// Whether they are those inside the mask, or else those outside.
    is_inside: bool,
}

/// For each pair, the mean of `value` of the region's coherences that are neither 0 nor NaN, to four
/// decimals. The bands depend on the file alone, so the sums repeat bit for bit.
fn means(
    project: &Project,
    region: &Region,
    value: impl Fn(f32) -> f32 + Sync,
    cx: &Context,
) -> Result<Vec<f64>> {
    let coherence = project.stack.raster("coherence")?;
    let [rows, columns] = region.area.clone();
    let chunk = coherence.chunk().unwrap_or(vec![1, 1, 1]);
    let band_rows = chunk[1] * (BAND / (chunk[0] * chunk[1] * columns.len())).max(1);
    let mut sums = vec![(Sum::default(), Sum::default()); project.stack.shape[0]];
    for band in pieces(rows.end, band_rows).filter(|band| band.end > rows.start) {
        let part = [band.start.max(rows.start)..band.end, columns.clone()];
        let pixels = part[0].len() * part[1].len();
        let mask = region.mask.map(|mask| mask.read(&project.geometry, &part, nothing_made, cx));
        let weights: Vec<f32> = match mask {
            Some(mask) => non_zero(&mask?)?
                .iter()
                .map(|own| f32::from(own.get() == region.is_inside))
                .collect(),
            None => vec![1.0; pixels],
        };
        for pairs in pieces(sums.len(), chunk[0]) {
            ensure!(!cx.is_cancelled(), "cancelled");
            let values =
                read_floats(&coherence, &[pairs.clone(), part[0].clone(), part[1].clone()], cx)?;
            let images = values.as_slice::<f32>()?.chunks(pixels).zip(&mut sums[pairs]);
            cx.for_each(images, |(image, (sum, count))| {
                vectorized(
                    #[inline(always)]
                    || {
                        let counts =
                            |c: f32, weight: f32| (c != 0.0) & !c.is_nan() & (weight != 0.0);
                        sum.add(image, &weights, |c, w| {
                            if counts(c, w) { value(c) } else { 0.0 }.into()
                        });
                        count.add(image, &weights, |c, w| {
                            if counts(c, w) { 1.0f32 } else { 0.0 }.into()
                        });
                    },
                )
            });
        }
    }
    let mean =
        |(sum, count): &(Sum, Sum)| (sum.total() / count.total() * 1e4).round_ties_even() / 1e4;
    Ok(sums.iter().map(mean).collect())
}

/// Drops the pairs whose value is too low, unless the best tree needs them.
fn drop_poor(project: &Project, values: &[f64], least: f64, keeps: &mut [bool]) {
    let network = &project.stack.network;
    let pairs = network.pairs();
    let is_candidate = |&m: &usize| project.pairs.keeps_tree && keeps[m] && values[m] > 0.0;
    let mut candidates: Vec<_> = (0..pairs.len()).filter(is_candidate).collect();
    let in_time = |m: usize| (pairs[m][0].min(pairs[m][1]), pairs[m][0].max(pairs[m][1]));
    candidates.sort_by(|&m, &n| values[n].total_cmp(&values[m]).then(in_time(m).cmp(&in_time(n))));
    let mut subsets = Subsets::new(network.dates());
    candidates.retain(|&m| subsets.join(pairs[m]));
    for (m, keep) in keeps.iter_mut().enumerate() {
        *keep &= values[m] >= least || candidates.contains(&m);
    }
}

fn chosen(project: &Project, cx: &Context) -> Result<Vec<bool>> {
    let rules = &project.pairs;
    let mut keeps = rules.keeps.clone();
    if rules.min_coherence.is_none() && rules.min_area_ratio.is_none() {
        return Ok(keeps);
    }
    let mask = rules.mask.as_ref();
    let region = Region { area: area(project, cx)?, mask, is_inside: true };
    if let Some(least) = rules.min_coherence {
        drop_poor(project, &means(project, &region, |c| c, cx)?, least, &mut keeps);
    }
    if let Some(least) = rules.min_area_ratio {
        let outside =
            Region { area: project.stack.image().map(|len| 0..len), mask, is_inside: false };
        let mut noise = means(project, &outside, |c| c, cx)?;
        noise.retain(|mean| !mean.is_nan());
        ensure!(
            !noise.is_empty(),
            "mintpy.network.areaRatioBased needs coherences outside mintpy.network.maskFile, and \
             there are none"
        );
        let floor = noise.iter().sum::<f64>() / noise.len() as f64;
        let ratios = means(project, &region, |c| f32::from(f64::from(c) > floor), cx)?;
        drop_poor(project, &ratios, least, &mut keeps);
    }
    Ok(keeps)
}

/// Chooses the pairs by the settings `mintpy.network`, starting from all of the stack's.
#[derive(Deserialize, JsonSchema)]
pub struct ModifyNetwork {}

impl Map for ModifyNetwork {
    type In = Survey;
    type Out = Survey;

    fn map(&mut self, survey: Survey, cx: &Context) -> Result<Survey> {
        let project = survey.project;
        let keeps = chosen(&project, cx)?;
        let file = &project.stack.file;
        let path = file.path();
        ensure!(keeps.contains(&true), "the settings mintpy.network keep no pair of {path:?}");
        let before = per_pair(file, "dropIfgram", keeps.len(), cx)?;
        let back =
            keeps.iter().zip(before).filter(|&(&keep, before)| keep && before == 0.0).count();
        if back > 0 {
            cx.warn(format_args!(
                "{back} pairs that {path:?} marks as dropped are used again; \
                 mintpy.network.referenceFile = inputs/ifgramStack.h5 keeps them out"
            ));
        }
        let stack = Stack::keeping(path, "unwrapPhase", Some(&|m| keeps[m]), cx)?;
        Ok(Survey::new(project, stack.into()))
    }
}
