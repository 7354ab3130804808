//! Writes zip archives, deflating each member in parallel.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};

use crc32fast::Hasher;
use flate2::{Compress, Compression, FlushCompress};
use rawzip::{CompressionMethod, DataDescriptorOutput, ZipArchiveWriter};
use wcflow_core::prelude::*;

use crate::ZipReader;

const MODE: u32 = 0o100644;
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
    if let Some(sparse) = (level == 1).then(|| crate::sparse_deflate::deflate(piece)).flatten() {
        return Ok(sparse);
    }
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

    /// Adds a member whose content is `head` and then each of `bodies`.
    pub fn add<B: AsRef<[u8]>>(
        &mut self,
        name: &str,
        head: &[u8],
        bodies: impl IntoIterator<Item = Result<B>>,
        cx: &Context,
    ) -> Result<()> {
        let level = self.level;
        let method = if level == 0 { CompressionMethod::STORE } else { CompressionMethod::DEFLATE };
        let member = self.archive.new_file(name).compression_method(method);
        let (mut member, _) = member.unix_permissions(MODE).start()?;
        let mut crc = Hasher::new();
        let mut len = 0;
        let mut append = |bytes: &[u8]| {
            len += bytes.len() as u64;
            for batch in bytes.chunks(PIECE * BATCH) {
                let encoded = cx.collect(batch.chunks(PIECE), |piece| {
                    let mut crc = Hasher::new();
                    crc.update(piece);
                    (crc, (level > 0).then(|| deflate(piece, level)))
                });
                for (piece, (piece_crc, deflated)) in batch.chunks(PIECE).zip(encoded) {
                    crc.combine(&piece_crc);
                    member.write_all(deflated.transpose()?.as_deref().unwrap_or(piece))?;
                }
            }
            anyhow::Ok(())
        };
        append(head)?;
        bodies.into_iter().try_for_each(|body| append(body?.as_ref()))?;
        if level > 0 {
            member.write_all(&END_OF_DEFLATE)?;
        }
        member.finish(DataDescriptorOutput::new(crc.finalize(), len))?;
        Ok(())
    }

    /// Adds every member of another archive as it is packed there.
    pub fn copy_all(&mut self, from: &ZipReader) -> Result<()> {
        for member in &from.members {
            let copy =
                self.archive.new_file(member.name.as_str()).compression_method(member.method);
            let (mut copy, _) = copy.unix_permissions(MODE).start()?;
            let packed = from.archive.get_entry(member.place)?.reader();
            let piece = member.place.compressed_size_hint().clamp(1, PIECE as u64) as usize;
            std::io::copy(&mut BufReader::with_capacity(piece, packed), &mut copy)?;
            copy.finish(DataDescriptorOutput::new(
                member.crc,
                member.place.uncompressed_size_hint(),
            ))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.archive.finish()?.flush()?)
    }
}
