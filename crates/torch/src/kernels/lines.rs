//! Scans along lines of samples: for the chains, and the shared memory that `lines.h` takes.

use tch::Kind;
use wcflow_core::prelude::*;

/// CUDA's `cummax` counts elements in 32 bits.
const MAX_SCANNED: i64 = 1 << 30;

/// The shared memory of a `Median`.
pub const MEDIAN_BYTES: usize = 4112;

/// The shared memory of one `Marks`.
pub fn marks_bytes(len: usize) -> usize {
    4 * line_bytes(words_for(len), 4)
}

/// The shared memory of an array.
pub fn line_bytes(len: usize, element_bytes: usize) -> usize {
    (len * element_bytes).next_multiple_of(16)
}

/// The words of a line with one bit a sample.
pub fn words_for(len: usize) -> usize {
    len / 32 + 1
}

/// The greatest value so far along the last axis, in pieces of about `piece` elements.
fn running_maxima(x: &tch::Tensor, piece: i64) -> Result<tch::Tensor> {
    if x.numel() as i64 <= piece {
        return Ok(x.f_cummax(-1)?.0);
    }
    let shape = x.size();
    let len = shape[shape.len() - 1];
    let pieces = x.f_reshape([-1, len])?.f_split((piece / len).max(1), 0)?;
    let maxima = pieces.iter().map(|piece| Ok(piece.f_cummax(-1)?.0));
    Ok(tch::Tensor::f_cat(&maxima.collect::<Result<Vec<_>>>()?, 0)?.f_reshape(shape)?)
}

/// The sums so far along the rows of an image. CUDA scans a single row in no fixed order, so that
/// is scanned as two.
pub fn running_totals(x: &tch::Tensor, kind: Kind) -> Result<tch::Tensor> {
    if x.size2()?.0 != 1 {
        return Ok(x.f_cumsum(1, kind)?);
    }
    Ok(x.f_expand([2, -1], false)?.f_cumsum(1, kind)?.f_narrow(0, 0, 1)?)
}

/// The place of each sample along the last axis, in the narrowest type that holds differences too.
pub fn places(x: &tch::Tensor) -> Result<tch::Tensor> {
    let len = x.size().last().copied().unwrap_or(1);
    Ok(tch::Tensor::f_arange(
        len,
        (if len < 1 << 13 { Kind::Int16 } else { Kind::Int }, x.device()),
    )?)
}

/// For each sample, the nearest marked places at or before it and at or after it along the last
/// axis; -1 and the length where there is none.
pub fn nearest_marks(
    marked: &tch::Tensor,
    places: &tch::Tensor,
) -> Result<(tch::Tensor, tch::Tensor)> {
    let counted = places.f_add_scalar(1)?;
    let latest = |marked: &tch::Tensor| running_maxima(&marked.f_mul(&counted)?, MAX_SCANNED);
    let before = latest(marked)?.f_sub_scalar_(1)?;
    let after =
        latest(&marked.f_flip(-1)?)?.f_flip(-1)?.f_neg_()?.f_add_scalar_(places.size1()?)?;
    Ok((before, after))
}

#[cfg(test)]
mod tests {
    #[test]
    fn maxima_in_pieces_are_those_of_the_whole() {
        let x = tch::Tensor::from_slice(&[3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]).view([2, 2, 3]);
        let want = tch::Tensor::from_slice(&[3, 3, 4, 1, 5, 9, 2, 6, 6, 3, 5, 8]).view([2, 2, 3]);
        for piece in [1, 7, 12] {
            assert!(super::running_maxima(&x, piece).unwrap().equal(&want), "{piece}");
        }
    }
}
