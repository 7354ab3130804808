//! Deflate for data that are nearly all zeros, as processed frames are. Runs of zeros become
//! matches and all else literals, under the fixed Huffman code; there is no search.

const BLOCK: usize = 32;
const LONGEST: usize = 258;
/// The shortest match of each length code from 257 on.
const LENGTHS: [u16; 29] = [
    3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 15, 17, 19, 23, 27, 31, 35, 43, 51, 59, 67, 83, 99, 115, 131,
    163, 195, 227, 258,
];

#[derive(Default)]
struct Bits {
    bytes: Vec<u8>,
    pending: u64,
    count: u32,
}

impl Bits {
    fn put(&mut self, value: u32, count: u32) {
        self.pending |= u64::from(value) << self.count;
        self.count += count;
        if self.count >= 32 {
            self.bytes.extend((self.pending as u32).to_le_bytes());
            self.pending >>= 32;
            self.count -= 32;
        }
    }

    /// A literal, 256 for the end, or a length code.
    fn symbol(&mut self, symbol: u32) {
        let (code, count) = match symbol {
            0..144 => (0x30 + symbol, 8),
            144..256 => (0x100 + symbol, 9),
            256..280 => (symbol - 256, 7),
            _ => (symbol - 88, 8),
        };
        self.put(code.reverse_bits() >> (32 - count), count);
    }

    fn literals(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.symbol(byte.into()));
    }

    /// One literal zero, and then copies of the byte before.
    fn zeros(&mut self, count: usize) {
        let mut left = count.saturating_sub(1);
        self.literals(&[0][..count - left]);
        while left >= 3 {
            let len = left.min(LONGEST) as u16;
            let index =
                if left >= LONGEST { 28 } else { LENGTHS.partition_point(|&l| l <= len) - 1 };
            let extra = if index == 28 { 0 } else { (index as u32 / 4).saturating_sub(1) };
            self.symbol(257 + index as u32);
            // The five zeros after the extra bits are the code of distance 1.
            self.put((len - LENGTHS[index]).into(), extra + 5);
            left -= usize::from(len);
        }
        self.literals(&[0; 2][..left]);
    }
}

/// Blocks that end on a byte boundary and are not the last; nothing if the data are not sparse.
pub(crate) fn deflate(data: &[u8]) -> Option<Vec<u8>> {
    let mut bits = Bits::default();
    let (blocks, rest) = data.as_chunks::<BLOCK>();
    bits.put(0b010, 3);
    let mut zeros = 0;
    for block in blocks {
        if *block == [0; BLOCK] {
            zeros += BLOCK;
            continue;
        }
        let start = block.iter().take_while(|&&byte| byte == 0).count();
        let after = block.iter().rev().take_while(|&&byte| byte == 0).count();
        bits.zeros(zeros + start);
        bits.literals(&block[start..BLOCK - after]);
        zeros = after;
        (bits.bytes.len() <= data.len() / 8).then_some(())?;
    }
    bits.zeros(zeros);
    bits.literals(rest);
    bits.symbol(256);
    // An empty stored block brings the stream to a byte boundary.
    bits.put(0, 3);
    bits.bytes.extend(&bits.pending.to_le_bytes()[..bits.count.div_ceil(8) as usize]);
    bits.bytes.extend([0, 0, 0xff, 0xff]);
    Some(bits.bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use rand::{RngExt, SeedableRng};

    #[test]
    fn every_run_length_inflates_again_and_dense_data_are_left() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        let mut data = Vec::new();
        for run in 0..900 {
            data.resize(data.len() + run, 0);
            data.extend((0..rng.random_range(1..9)).map(|_| rng.random::<u8>()));
        }
        for len in (0..40).chain(data.len() - 40..data.len()) {
            let packed = [super::deflate(&data[..len]).unwrap_or_default(), vec![3, 0]].concat();
            let mut back = Vec::new();
            flate2::read::DeflateDecoder::new(&packed[..]).read_to_end(&mut back).unwrap();
            assert!(back == data[..len] || (len < 40 && back.is_empty()));
        }
        assert_eq!(super::deflate(&[7; 4096]), None);
    }
}
