//! Decompresses bzip2 in parallel. Detector files come this way, and it is most of start-up.
//!
//! A stream is a series of independent blocks that start at any bit. Each is copied into a stream
//! of its own for the library to decode and check.

use std::io::Read;

use wcflow_core::prelude::*;

use crate::Codec;
use crate::streams::Streams;

const BLOCK_MARK: u64 = 0x3141_5926_5359;
const END_MARK: u64 = 0x1772_4538_5090;
const MARK_BITS: usize = 48;
/// The most that one file may expand to.
const MAX_BYTES: usize = 1 << 30;
/// A block expands to more only if it is mostly runs of one byte. Such files are read serially.
const MAX_BLOCK_BYTES: usize = 8 << 20;

/// `count` bits, at most 56, from bit `start`; zeros past the end.
fn bits(bytes: &[u8], start: usize, count: usize) -> u64 {
    let rest = bytes.get(start / 8..).unwrap_or_default();
    let word = rest
        .first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)));
    (u64::from_be_bytes(word) << (start % 8)) >> (64 - count)
}

/// The bit positions of all block and end marks.
fn marks(bytes: &[u8]) -> Vec<usize> {
    let mut found = Vec::new();
    for byte in 0..bytes.len() {
        let window = bits(bytes, 8 * byte, 56);
        let is_mark = |shift: &usize| {
            matches!((window >> (8 - shift)) & ((1 << MARK_BITS) - 1), BLOCK_MARK | END_MARK)
        };
        found.extend((0..8).find(is_mark).map(|shift| 8 * byte + shift));
    }
    found
}

/// The block between two marks, as a stream.
fn lone_block(bytes: &[u8], start: usize, end: usize) -> Vec<u8> {
    let mut stream = b"BZh9".to_vec();
    let whole = (end - start) / 8;
    let spare = (end - start) % 8;
    stream.extend((0..whole).map(|index| bits(bytes, start + 8 * index, 8) as u8));
    // With one block, the stream's checksum is the block's.
    let leftover = (bits(bytes, start + 8 * whole, 8) >> (8 - spare)) as u128;
    let tail =
        leftover << 80 | (END_MARK as u128) << 32 | bits(bytes, start + MARK_BITS, 32) as u128;
    let tail_bits = spare + 80;
    stream.extend(&(tail << (128 - tail_bits)).to_be_bytes()[..tail_bits.div_ceil(8)]);
    stream
}

/// Adds to `out` unless that takes it past `limit`. Doubling alone would reserve twice the limit.
fn append(out: &mut Vec<u8>, more: &[u8], limit: usize) -> bool {
    let len = out.len() + more.len();
    if len > limit {
        return false;
    }
    if len > out.capacity() {
        out.reserve_exact((2 * len).min(limit) - out.len());
    }
    out.extend_from_slice(more);
    true
}

/// Gives nothing if the data expand to more than `limit`.
fn serial(bytes: &[u8], limit: usize) -> Result<Option<Vec<u8>>> {
    let mut stream = Streams::new(Codec::Bzip2, bytes)?;
    let mut out = Vec::with_capacity(1 << 20);
    let mut piece = vec![0; 1 << 16];
    loop {
        let len = stream.read(&mut piece)?;
        if len == 0 {
            return Ok(Some(out));
        }
        if !append(&mut out, &piece[..len], limit) {
            return Ok(None);
        }
    }
}

/// Gives nothing for any file that is not one sound stream, or where data look like a mark.
fn parallel(bytes: &[u8], cx: &Context) -> Option<Vec<u8>> {
    let marks = marks(bytes);
    let (&end, blocks) = marks.split_last()?;
    let checksum = |mark: usize| bits(bytes, mark + MARK_BITS, 32) as u32;
    let combined = blocks.iter().fold(0u32, |sum, &block| sum.rotate_left(1) ^ checksum(block));
    let sound = marks[0] == 32
        && bits(bytes, end, MARK_BITS) == END_MARK
        && (end + 80).div_ceil(8) == bytes.len()
        && checksum(end) == combined;
    let mut out = Vec::new();
    let spans: Vec<_> = marks.windows(2).collect();
    for batch in sound.then_some(spans)?.chunks(32) {
        let decode =
            |span: &&[usize]| serial(&lone_block(bytes, span[0], span[1]), MAX_BLOCK_BYTES);
        for block in cx.collect(batch, decode) {
            if !append(&mut out, &block.ok()??, MAX_BYTES) {
                return None;
            }
        }
    }
    Some(out)
}

pub(crate) fn decompress(bytes: &[u8], cx: &Context) -> Result<Vec<u8>> {
    if let Some(out) = parallel(bytes, cx) {
        return Ok(out);
    }
    let out = serial(bytes, MAX_BYTES).context("its bzip2 data are damaged")?;
    out.context("it unpacks to more than the limit, 1 GiB")
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn blocks_decode_apart_and_damage_is_found() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(3);
        let text: Vec<u8> = (0..950_000).map(|_| rng.random_range(b'0'..=b'9')).collect();
        let mut packed = Vec::new();
        let mut encoder = bzip2::read::BzEncoder::new(&text[..], bzip2::Compression::new(1));
        encoder.read_to_end(&mut packed).unwrap();
        assert_eq!(marks(&packed).len(), 11);
        Context::standalone(2, |cx| {
            assert!(parallel(&packed, cx).unwrap() == text);
            assert!(decompress(&packed.repeat(2), cx).unwrap() == text.repeat(2));
            assert!(decompress(&[&packed[..], &[0; 77]].concat(), cx).unwrap() == text);
            assert!(decompress(&packed[..packed.len() - 3], cx).is_err());
            let middle = packed.len() / 2;
            packed[middle] ^= 4;
            assert!(decompress(&packed, cx).is_err());
        });
    }
}
