//! What shows of a channel only beside the others of its plane.

use std::ops::Range;

use super::flaws::{HOLD, Step, Survey};
use super::statistics::{STRETCH, Stretch, mean_of, median_of, median_rise};

/// The channels on each side whose noise a loud channel is compared with.
const NEIGHBOURS: usize = 8;
/// A higher step is a pulse on a collecting wire, unless it is a jump. In standard deviations.
const MAX_SMALL_STEP: f32 = 12.0;
/// A lower step of many channels at once may be the slow signal of a shower.
const MIN_SHARED_STEP: f32 = 3.0;
/// A stretch dips if its mean is so far under the pedestal and the levels round it, in standard deviations.
const DIP: f32 = 3.0;
/// A pulse has a sample so far over the pedestal, likewise.
const PULSE: f32 = 5.0;
/// The fewest neighbouring channels that dip when their board does.
const MIN_BOARD: usize = 16;

/// How a baseline moves, beyond a straight drift.
#[derive(Clone, Copy)]
pub(super) struct Motion {
    /// How far the running sum of the samples is from zero most of the time.
    stray: f32,
    /// The usual change from one stretch to the next.
    swing: f32,
}

impl Motion {
    /// For a channel that is not judged by it.
    pub const UNKNOWN: Self = Self { stray: f32::NAN, swing: f32::NAN };

    pub fn of(stretches: &[Stretch]) -> Self {
        let rise = median_rise(stretches);
        let levels = (0..).zip(stretches).map(|(index, s)| s.mean - rise * index as f32);
        let levels: Vec<_> = levels.collect();
        let mean = mean_of(&levels);
        let mut sum = 0.0;
        let stray = median_of(levels.iter().map(|level| {
            sum += level - mean;
            sum.abs()
        }));
        Self { stray, swing: median_of(levels.array_windows().map(|[a, b]| (b - a).abs())) }
    }
}

pub(super) struct Channel<'a> {
    pub number: i32,
    pub trace: &'a [f32],
    /// The samples that were masked before.
    pub masked: &'a [Range<usize>],
    pub survey: Survey,
    /// Unknown if it collects charge, has masks, or is clipped.
    pub motion: Motion,
}

impl Channel<'_> {
    fn dips_at(&self, index: usize) -> bool {
        let Survey { stretches, is_usable, pedestal, noise, .. } = &self.survey;
        let stretch = &stretches[index];
        let is_under = |level: f32| stretch.mean < level - DIP * noise;
        // The negative half of a pulse is deep but short.
        let is_wide = || {
            let samples = &self.trace[index * STRETCH..][..STRETCH];
            2 * samples.iter().filter(|&&x| x < pedestal - DIP * noise).count() > STRETCH
        };
        // A drift, a step and an undershoot are low for longer.
        let is_under_side = |side: &mut dyn Iterator<Item = &Stretch>| {
            is_under(median_of(side.skip(HOLD).take(2 * HOLD).map(|other| other.mean)))
        };
        is_under(*pedestal)
            && is_usable[index]
            && !stretch.is_flat()
            && is_wide()
            && is_under_side(&mut stretches[..index].iter().rev())
            && is_under_side(&mut stretches[index + 1..].iter())
    }

    /// Charge gives a negative pulse only after a positive one.
    fn has_pulse_before(&self, index: usize) -> bool {
        let Survey { stretches, pedestal, noise, .. } = &self.survey;
        stretches[index.saturating_sub(HOLD)..=index]
            .iter()
            .any(|s| s.high > pedestal + PULSE * noise)
    }
}

/// The channels of one plane, in ascending order.
pub(super) struct Plane<'a> {
    pub channels: Vec<Channel<'a>>,
    collects: bool,
    /// The median noise of the channels that have some.
    pub noise: f32,
    /// Their median motion.
    motion: Motion,
    /// False for a simulation without noise, in which flat samples are normal.
    pub has_noise: bool,
}

impl<'a> Plane<'a> {
    pub fn new(mut channels: Vec<Channel<'a>>, collects: bool) -> Self {
        channels.sort_by_key(|channel| channel.number);
        let live = || channels.iter().filter(|channel| channel.survey.noise > 0.0);
        let rests = |channel: &&Channel| {
            let Survey { stuck, pedestal, noise, .. } = &channel.survey;
            stuck.iter().any(|range| (channel.trace[range.start] - pedestal).abs() < 10.0 * noise)
        };
        Self {
            noise: median_of(live().map(|channel| channel.survey.noise)),
            motion: Motion {
                stray: median_of(live().map(|channel| channel.motion.stray)),
                swing: median_of(live().map(|channel| channel.motion.swing)),
            },
            has_noise: 2 * live().filter(rests).count() < live().count().max(1),
            channels,
            collects,
        }
    }

    fn beside(&self, index: usize) -> impl Iterator<Item = &Channel<'a>> {
        [index.wrapping_sub(1), index + 1].into_iter().filter_map(|other| self.channels.get(other))
    }

    /// The noise of the plane, or of the channels on one side if they are louder, as a board may be.
    pub fn noise_near(&self, index: usize) -> f32 {
        let noise = |channels: &[Channel]| {
            median_of(channels.iter().map(|c| c.survey.noise).filter(|&noise| noise > 0.0))
        };
        let before = &self.channels[index.saturating_sub(NEIGHBOURS)..index];
        let after = &self.channels[index + 1..self.channels.len().min(index + 1 + NEIGHBOURS)];
        // A side that is nearly empty, at the plane's end, has no say.
        let sides = [before, after].into_iter().filter(|side| side.len() >= NEIGHBOURS / 2);
        sides.map(noise).fold(self.noise, f32::max)
    }

    /// How many times more a channel's baseline moves than its plane's and its neighbours' do.
    /// Charge moves the neighbours too.
    pub fn unsteadiness(&self, index: usize, motion: Motion) -> f32 {
        let beside = || self.beside(index).map(|other| other.motion);
        let stray = beside().map(|other| other.stray).fold(self.motion.stray, f32::max);
        let swing = beside().map(|other| other.swing).fold(self.motion.swing, f32::max);
        // The swing is a median of many changes, and so varies less by chance.
        (motion.stray / stray).max(2.0 * motion.swing / swing)
    }

    /// For each channel, the samples where many channels at once dip with no pulse before it, as
    /// when the supply of their board sags.
    pub fn board_dips(&self) -> Vec<Vec<Range<usize>>> {
        let mut dips = vec![Vec::new(); self.channels.len()];
        let count = self.channels.first().map_or(0, |channel| channel.survey.stretches.len());
        let mut dipping = vec![Vec::new(); count];
        for (row, channel) in self.channels.iter().enumerate() {
            (0..count)
                .filter(|&index| channel.dips_at(index))
                .for_each(|index| dipping[index].push(row));
        }
        for (index, rows) in dipping.iter().enumerate() {
            // A track may cover the dip on a few channels.
            for board in rows.chunk_by(|a, b| b - a <= 4).filter(|board| board.len() >= MIN_BOARD) {
                let pulses =
                    board.iter().filter(|&&row| self.channels[row].has_pulse_before(index));
                if 2 * pulses.count() < board.len() {
                    let len = self.channels[0].trace.len();
                    let ticks = index.saturating_sub(1) * STRETCH..len.min((index + 2) * STRETCH);
                    dips[board[0]..=board[board.len() - 1]]
                        .iter_mut()
                        .for_each(|own| own.push(ticks.clone()));
                }
            }
        }
        dips
    }

    /// Whether a step may be charge: a track along the drift, which also shows beside the channel.
    pub fn may_be_charge(&self, index: usize, step: &Step) -> bool {
        let shows = |other: &Channel| {
            let change = other.survey.change_at(step.tick / STRETCH, HOLD);
            // A whole board that steps does so by the same amount on every channel.
            let is_shared = (0.7..1.4).contains(&(change / step.height))
                && change.abs() > MIN_SHARED_STEP * other.survey.noise;
            change.abs() > (0.3 * step.height.abs()).max(other.survey.noise) && !is_shared
        };
        let is_high = step.height.abs() > MAX_SMALL_STEP * self.channels[index].survey.noise;
        (self.collects && is_high) || self.beside(index).any(shows)
    }
}
