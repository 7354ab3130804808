//! Regions as runs of ticks, and how they grow from seeds.

use std::ops::Range;

use wcflow_core::prelude::*;

/// The first place from `start` that is inside a region, or outside one.
#[inline(always)]
fn next(mask: &[Bool], start: usize, inside: bool) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, rest) = bytemuck::cast_slice::<Bool, u8>(&mask[start..]).as_chunks::<8>();
    for (index, &word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(word);
        // The lowest bit that is left lies in the first byte that is not 0, or in the first that is.
        let fitting = if inside { word } else { word.wrapping_sub(ONES) & !word & (ONES << 7) };
        if fitting != 0 {
            return Some(start + 8 * index + fitting.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|&byte| (byte != 0) == inside).map(|index| mask.len() - rest.len() + index)
}

/// The runs of true.
#[inline(always)]
pub(super) fn regions(mask: &[Bool]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = next(mask, end, true)?;
        end = next(mask, start, false).unwrap_or(mask.len());
        Some(start..end)
    })
}

/// A run of one channel's samples above the lower limit.
pub(super) struct Candidate {
    ticks: Range<usize>,
    /// Whether it holds a seed, or has been reached from one.
    is_joined: bool,
}

/// What a run of samples must reach to be a region.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Limits {
    pub seed: f32,
    pub grow: f32,
    /// The share of its samples that must be seeds, or lie beside a region. One at least must.
    pub share: f32,
}

fn is_enough(share: f32, count: usize, len: usize) -> bool {
    count > 0 && count as f32 >= share * len as f32
}

/// The runs of a line above the lower limit. `above` is scratch.
#[inline(always)]
pub(super) fn candidates(line: &[f32], limits: Limits, above: &mut [Bool]) -> Vec<Candidate> {
    above.iter_mut().zip(line).for_each(|(bit, &x)| *bit = Bool::from(x > limits.grow));
    let mut runs = Vec::new();
    for ticks in regions(above) {
        let seeds = line[ticks.clone()].iter().filter(|&&x| x > limits.seed).count();
        runs.push(Candidate { is_joined: is_enough(limits.share, seeds, ticks.len()), ticks });
    }
    runs
}

/// The places among a channel's runs of those that share a tick with `ticks`.
fn touching(runs: &[Candidate], ticks: &Range<usize>) -> Range<usize> {
    let first = runs.partition_point(|run| run.ticks.end <= ticks.start);
    first..first + runs[first..].iter().take_while(|run| run.ticks.start < ticks.end).count()
}

/// How candidates become regions.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Growth {
    /// The most channels that a region grows across from a seed.
    pub reach: u8,
    /// The samples added before and after each region.
    pub margin: usize,
    /// The channels added on each side.
    pub channel_margin: u8,
    /// Whether the last channel neighbours the first.
    pub cyclic: bool,
}

impl Growth {
    /// The channels up to `distance` from one, itself included.
    pub(super) fn near(self, row: usize, distance: u8, rows: usize) -> impl Iterator<Item = usize> {
        let rows = rows as isize;
        let around =
            (-isize::from(distance)..=distance.into()).map(move |step| row as isize + step);
        around
            .filter(move |row| self.cyclic || (0..rows).contains(row))
            .map(move |row| row.rem_euclid(rows) as usize)
    }

    /// How many of these ticks lie beside a joined run of a neighbouring channel.
    fn count_beside(self, rows: &[Vec<Candidate>], row: usize, ticks: &Range<usize>) -> usize {
        let mut is_beside = vec![false; ticks.len()];
        for runs in self.near(row, 1, rows.len()).map(|other| &rows[other]) {
            for run in runs[touching(runs, ticks)].iter().filter(|run| run.is_joined) {
                let start = run.ticks.start.saturating_sub(ticks.start);
                is_beside[start..run.ticks.end.min(ticks.end) - ticks.start].fill(true);
            }
        }
        is_beside.into_iter().filter(|&is_beside| is_beside).count()
    }

    /// Joins the runs that lie beside joined runs of the neighbouring channels, `reach` times.
    fn grow(self, rows: &mut [Vec<Candidate>], share: f32) {
        // The runs that were joined last, as a row and a place in it.
        let mut front = Vec::new();
        for (row, runs) in rows.iter().enumerate() {
            front.extend(
                (0..runs.len()).filter(|&index| runs[index].is_joined).map(|index| (row, index)),
            );
        }
        for _ in 0..self.reach {
            let mut reached = Vec::new();
            for (row, index) in front {
                for other in self.near(row, 1, rows.len()).filter(|&other| other != row) {
                    let places = touching(&rows[other], &rows[row][index].ticks);
                    reached.extend(
                        places.filter(|&at| !rows[other][at].is_joined).map(|at| (other, at)),
                    );
                }
            }
            reached.sort_unstable();
            reached.dedup();
            reached.retain(|&(row, index)| {
                let ticks = &rows[row][index].ticks;
                is_enough(share, self.count_beside(rows, row, ticks), ticks.len())
            });
            reached.iter().for_each(|&(row, index)| rows[row][index].is_joined = true);
            front = reached;
        }
    }

    /// Replaces `mask` by the regions that each channel's candidates grow to. `share` is that of
    /// their [`Limits`].
    pub(super) fn paint(
        self,
        mut runs: Vec<Vec<Candidate>>,
        share: f32,
        mask: &mut [Bool],
        cx: &Context,
    ) {
        self.grow(&mut runs, share);
        runs.iter_mut().for_each(|runs| runs.retain(|run| run.is_joined));
        let len = mask.len() / runs.len();
        cx.for_chunks(mask, len, |first, masks| {
            masks.fill(Bool(0));
            for (row, mask) in (first..).zip(masks.chunks_exact_mut(len)) {
                for run in
                    self.near(row, self.channel_margin, runs.len()).flat_map(|row| &runs[row])
                {
                    let Range { start, end } = run.ticks;
                    mask[start.saturating_sub(self.margin)..len.min(end + self.margin)]
                        .fill(Bool(1));
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn runs_are_found_at_any_place_in_a_word() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        for len in 0..200 {
            let share = [0.05, 0.5, 0.95][len % 3];
            let mut bit = || if rng.random_bool(share) { rng.random_range(1..=255) } else { 0 };
            let mask: Vec<_> = (0..len).map(|_| Bool(bit())).collect();
            let runs: Vec<_> = regions(&mask).collect();
            let inside: Vec<_> = (0..len).filter(|&tick| mask[tick].get()).collect();
            assert_eq!(Vec::from_iter(runs.iter().cloned().flatten()), inside);
            assert!(runs.windows(2).all(|pair| pair[0].end < pair[1].start));
        }
    }
}
