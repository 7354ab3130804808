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

/// The runs of a line above `grow`, joined if they reach above `seed`. `above` is scratch.
#[inline(always)]
pub(super) fn candidates(line: &[f32], seed: f32, grow: f32, above: &mut [Bool]) -> Vec<Candidate> {
    above.iter_mut().zip(line).for_each(|(bit, &x)| *bit = Bool::from(x > grow));
    let mut runs = Vec::new();
    for ticks in regions(above) {
        let is_joined = line[ticks.clone()].iter().any(|&x| x > seed);
        runs.push(Candidate { ticks, is_joined });
    }
    runs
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

    /// Joins the runs that share a tick with a joined run of a neighbouring channel, `reach` times.
    fn grow(self, rows: &mut [Vec<Candidate>]) {
        let mut front = Vec::new();
        for (row, runs) in rows.iter().enumerate() {
            front.extend(
                runs.iter().filter(|run| run.is_joined).map(|run| (row, run.ticks.clone())),
            );
        }
        for _ in 0..self.reach {
            for (row, ticks) in std::mem::take(&mut front) {
                for other in self.near(row, 1, rows.len()).filter(|&other| other != row) {
                    let first = rows[other].partition_point(|run| run.ticks.end <= ticks.start);
                    let touching = rows[other][first..].iter_mut();
                    for run in touching.take_while(|run| run.ticks.start < ticks.end) {
                        if !run.is_joined {
                            run.is_joined = true;
                            front.push((other, run.ticks.clone()));
                        }
                    }
                }
            }
        }
    }

    /// Replaces `mask` by the regions that each channel's candidates grow to.
    pub(super) fn paint(self, mut runs: Vec<Vec<Candidate>>, mask: &mut [Bool], cx: &Context) {
        self.grow(&mut runs);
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
