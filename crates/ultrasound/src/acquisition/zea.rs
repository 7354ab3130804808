//! The files of zea, in its present layout of tracks and in its older one.

use std::ops::Range;

use wcflow_core::prelude::*;
use wcflow_io::mat::Numbers;

use super::description::{Acquisition, Focus, Transmit, Wave};
use super::members::{Group, Member, Members};
use super::recording::{Format, Recording};
use super::samples::{Extents, Samples, rows_of};
use super::vector::{AHEAD, Vector, along, dot, length, minus, span, unit};

/// The sampling rate of `waveforms_two_way`.
const WAVEFORM_RATE: f64 = 250e6;

/// The groups that hold `data` and `scan`.
pub fn find<'a>(root: &Group<'a>) -> Result<Vec<Group<'a>>> {
    let tracks = root.group("tracks");
    let mut groups = vec![root.clone()];
    if root.has("tracks") && !root.has_dataset("tracks") {
        groups = tracks.names()?.iter().map(|name| tracks.group(name)).collect();
    }
    groups.retain(|group| group.has("scan") && group.has("data") && !group.has_dataset("data"));
    Ok(groups)
}

/// `(frames, transmits, samples, channels, 1 or 2)`.
struct RawData {
    numbers: Numbers,
    extents: Extents,
    is_complex: bool,
}

impl RawData {
    fn new(numbers: Numbers) -> Result<Self> {
        let shape = numbers.shape();
        let &[frames, transmits, samples, channels, parts @ (1 | 2)] = shape else {
            bail!(
                "{numbers} has shape {shape:?}; expected (frames, transmits, samples, channels, 1 or 2)"
            );
        };
        ensure!(
            !numbers.dtype().is_complex(),
            "{numbers} is complex; expected a last axis of I and Q"
        );
        let extents = Extents { frames, transmits, channels, samples };
        Ok(Self { numbers, extents, is_complex: parts == 2 })
    }
}

impl Samples for RawData {
    fn extents(&self) -> Extents {
        self.extents
    }

    fn dtype(&self) -> DType {
        if self.is_complex { DType::C32 } else { self.numbers.dtype() }
    }

    fn read(&mut self, frames: Range<usize>, cx: &Context) -> Result<Array> {
        let Extents { transmits, channels, samples, .. } = self.extents;
        let shape = [frames.len(), transmits, samples, channels];
        let stored = self.numbers.read_slab(&rows_of(self.numbers.shape(), frames), cx)?;
        let stored = match self.is_complex {
            true => stored.cast(DType::F32, cx)?.reinterpret(DType::C32, &shape)?,
            false => stored.reshape(&shape)?,
        };
        stored.swap_axes(2, 3, cx)
    }
}

/// A line of elements faces away from itself; a matrix faces +z.
fn normals(elements: &[Vector]) -> Vec<Vector> {
    let is_matrix = span(elements, 1) > 1e-3 * span(elements, 0).max(span(elements, 2));
    let normal = |index: usize| {
        let next = elements[(index + 1).min(elements.len() - 1)];
        let tangent = unit(minus(next, elements[index.saturating_sub(1)]));
        let normal = along(AHEAD, tangent, -dot(AHEAD, tangent));
        if is_matrix || !length(normal).is_normal() { AHEAD } else { unit(normal) }
    };
    (0..elements.len()).map(normal).collect()
}

/// The group `scan`, whose arrays have a value or a row for each transmit.
struct Scan<'a> {
    group: Group<'a>,
    transmits: usize,
    is_older: bool,
}

impl Scan<'_> {
    fn each(&self, member: Option<Member>) -> Result<Option<Vec<f64>>> {
        member.map(|own| own.each(self.transmits, "transmits")).transpose()
    }

    fn finite(&self, name: &str) -> Result<Option<Vec<f64>>> {
        self.each(self.group.optional(name)?.map(Member::finite).transpose()?)
    }

    fn frequencies(&self, name: &str) -> Result<Option<Vec<f64>>> {
        Ok(self.finite(name)?.filter(|all| all.iter().all(|&frequency| frequency > 0.0)))
    }

    fn foci(&self, sound_speed: Option<f64>) -> Result<Vec<Option<Focus>>> {
        let zeros = || vec![0.0; self.transmits];
        let mut distances =
            self.each(self.group.optional("focus_distances")?)?.unwrap_or_else(zeros);
        if self.is_older
            && distances.iter().any(|&distance| distance.is_finite() && distance >= 1.0)
        {
            let centres = self.frequencies("center_frequency")?;
            let centres = centres.ok_or_else(|| self.group.lacks("center_frequency"))?;
            let speed = sound_speed
                .ok_or_else(|| Format::Zea.lacks(self.group.file.path(), "sound_speed"))?;
            distances
                .iter_mut()
                .zip(centres)
                .for_each(|(distance, centre)| *distance *= speed / centre);
        }
        let polar = self.group.optional("polar_angles")?.map(Member::steering).transpose()?;
        let polar = self.each(polar)?.unwrap_or_else(zeros);
        let azimuth = self.finite("azimuth_angles")?.unwrap_or_else(zeros);
        let origins = self.group.optional("transmit_origins")?.map(Member::finite).transpose()?;
        let origins = origins.as_ref().map(|own| own.rows(self.transmits, 3)).transpose()?;
        let focus = |index: usize| {
            let origin =
                origins.as_ref().map_or([0.0; 3], |rows| [0, 1, 2].map(|axis| rows[index][axis]));
            let (sin, cos) = polar[index].sin_cos();
            let direction = [sin * azimuth[index].cos(), sin * azimuth[index].sin(), cos];
            let distance = distances[index];
            let is_focused = distance > 0.0 && distance.is_finite();
            is_focused.then(|| Focus { point: along(origin, direction, distance), direction })
        };
        Ok((0..self.transmits).map(focus).collect())
    }

    /// Each pulse's time to its peak.
    fn delays(&self) -> Result<Option<Vec<f64>>> {
        const NAME: &str = "waveforms_two_way";
        if self.group.has_dataset(NAME)
            && let Some(pulses) = self.group.optional(NAME)?
        {
            let pulses = pulses.finite()?;
            let peak = |pulse: &[f64]| {
                let strongest = (0..pulse.len())
                    .rev()
                    .max_by(|&a, &b| pulse[a].abs().total_cmp(&pulse[b].abs()));
                strongest.unwrap_or(0) as f64 / WAVEFORM_RATE
            };
            let rows = pulses.rows(self.transmits, pulses.values.len() / self.transmits)?;
            return Ok(Some(rows.into_iter().map(peak).collect()));
        }
        if self.group.has(NAME) {
            self.group.cx.warn(format_args!(
                "{:?}: the group {} is not read, so each pulse is taken to peak after one period; \
                 the argument delay can say otherwise",
                self.group.file.path(),
                self.group.path(NAME)
            ));
        }
        Ok(self
            .frequencies("center_frequency")?
            .map(|all| all.into_iter().map(f64::recip).collect()))
    }

    fn transmits(&self, channels: usize, sound_speed: Option<f64>) -> Result<Vec<Transmit>> {
        let firing = self.group.required("t0_delays")?;
        let firing = firing.rows(self.transmits, channels)?;
        let gains = self.group.optional("tx_apodizations")?;
        let gains = gains.as_ref().map(|own| own.rows(self.transmits, channels)).transpose()?;
        let starts =
            self.finite("initial_times")?.ok_or_else(|| self.group.lacks("initial_times"))?;
        let peaks = self.delays()?;
        let transmit = |(index, focus): (usize, _)| {
            let delay = |channel: usize| {
                let fires = gains.as_ref().is_none_or(|gains| gains[index][channel] != 0.0);
                Some(firing[index][channel]).filter(|delay| fires && delay.is_finite())
            };
            Transmit {
                wave: Wave::Fired { delays: (0..channels).map(delay).collect(), focus },
                t0: starts[index],
                delay: peaks.as_ref().map(|peaks| peaks[index]),
            }
        };
        Ok(self.foci(sound_speed)?.into_iter().enumerate().map(transmit).collect())
    }

    fn frame_rate(&self) -> Result<Option<f64>> {
        let times = self.group.optional("time_to_next_transmit")?;
        let period =
            times.and_then(|own| Some(own.values.get(..self.transmits)?.iter().sum::<f64>()));
        Ok(period.filter(|&period| period > 0.0 && period.is_finite()).map(f64::recip))
    }
}

/// `sound_speed` stands in for the file's, if that has none.
pub fn read(track: &Group, sound_speed: Option<f64>) -> Result<Recording> {
    let samples = RawData::new(track.numbers("data/raw_data")?)?;
    let Extents { transmits, channels, .. } = samples.extents;
    ensure!(transmits * channels > 0, "{} is empty", samples.numbers);
    let scan = Scan { group: track.group("scan"), transmits, is_older: track.name.is_empty() };
    ensure!(
        !scan.group.has("rx_aperture_indices"),
        "{:?} has {}; expected one channel for each element",
        track.file.path(),
        scan.group.path("rx_aperture_indices")
    );
    let probe = Group { name: "/probe".into(), ..track.clone() };
    let holder = if scan.group.has("probe_geometry") { &scan.group } else { &probe };
    let geometry = holder.required("probe_geometry")?.finite()?;
    let elements: Vec<Vector> =
        geometry.rows(channels, 3)?.iter().map(|row| [row[0], row[1], row[2]]).collect();
    let own_speed = scan.group.if_known("sound_speed")?;
    let transmits = scan.transmits(channels, own_speed.or(sound_speed))?;
    let fs = scan.group.required("sampling_frequency")?.positive()?;
    let normals = normals(&elements);
    let acquisition = Acquisition {
        sound_speed: own_speed,
        frame_rate: scan.frame_rate()?,
        ..Acquisition::new(elements, normals, transmits, fs)
    };
    let carriers =
        scan.frequencies("demodulation_frequency")?.or(scan.frequencies("center_frequency")?);
    Ok(Recording::new(Format::Zea, acquisition, samples)
        .with_carriers(carriers.unwrap_or_default()))
}
