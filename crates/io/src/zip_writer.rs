//! Writes zip archives, deflating each member in parallel.

use std::fs::File;
use std::io::{BufWriter, Write};

use crc32fast::Hasher;
use flate2::{Compress, Compression, FlushCompress};
use rawzip::{CompressionMethod, DataDescriptorOutput, ZipArchiveWriter};
use wcflow_core::prelude::*;

/// Pieces are deflated apart and end on byte boundaries, so that joined they are one stream.
const PIECE: usize = 1 << 20;
/// Pieces held at once.
const BATCH: usize = 32;
/// An empty final block.
const END_OF_DEFLATE: [u8; 2] = [3, 0];

pub(crate) struct ZipWriter {
    archive: ZipArchiveWriter<BufWriter<File>>,
    level: u32,
}

fn deflate(piece: &[u8], level: u32) -> Result<Vec<u8>> {
    let mut compressor = Compress::new(Compression::new(level), false);
    let mut out = Vec::with_capacity(piece.len() / 16 + 64);
    loop {
        let rest = &piece[compressor.total_in() as usize..];
        compressor.compress_vec(rest, &mut out, FlushCompress::Sync)?;
        if out.len() < out.capacity() && compressor.total_in() as usize == piece.len() {
            return Ok(out);
        }
        out.reserve(piece.len() + piece.len() / 4 + 64);
    }
}

impl ZipWriter {
    pub fn new(file: BufWriter<File>, level: u32) -> Self {
        Self { archive: ZipArchiveWriter::new(file), level }
    }

    pub fn add(&mut self, name: &str, head: &[u8], body: &[u8], cx: &Context) -> Result<()> {
        let level = self.level;
        let method = if level == 0 { CompressionMethod::STORE } else { CompressionMethod::DEFLATE };
        let member = self.archive.new_file(name).compression_method(method);
        let (mut member, _) = member.unix_permissions(0o100644).start()?;
        let mut crc = Hasher::new();
        let pieces: Vec<_> = head.chunks(PIECE).chain(body.chunks(PIECE)).collect();
        for batch in pieces.chunks(BATCH) {
            let encoded = cx.collect(batch, |piece| {
                let mut crc = Hasher::new();
                crc.update(piece);
                (crc, (level > 0).then(|| deflate(piece, level)))
            });
            for (piece, (piece_crc, deflated)) in batch.iter().zip(encoded) {
                crc.combine(&piece_crc);
                member.write_all(deflated.transpose()?.as_deref().unwrap_or(piece))?;
            }
        }
        if level > 0 {
            member.write_all(&END_OF_DEFLATE)?;
        }
        member
            .finish(DataDescriptorOutput::new(crc.finalize(), (head.len() + body.len()) as u64))?;
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.archive.finish()?.flush()?)
    }
}
