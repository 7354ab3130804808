//! Writes zip archives, deflating each member in parallel.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};

use crc32fast::Hasher;
use flate2::{Compress, Compression, FlushCompress};
use rawzip::{CompressionMethod, DataDescriptorOutput, ZipArchiveWriter, ZipEntryWriter};
use self_cell::{MutBorrow, self_cell};
use wcflow_core::prelude::*;

use crate::ZipReader;

const STILL_OPEN: &str = "an earlier member is still open";
const MODE: u32 = 0o100644;
/// Pieces are deflated apart and end on byte boundaries, so that joined they are one stream.
const PIECE: usize = 1 << 20;
/// Pieces held at once.
const BATCH: usize = 32;
/// An empty final block.
const END_OF_DEFLATE: [u8; 2] = [3, 0];

type Archive = ZipArchiveWriter<BufWriter<File>>;
type Entry<'a> = Option<ZipEntryWriter<'a, BufWriter<File>>>;

self_cell!(
    /// An entry borrows its archive, and must stay open between a node's calls.
    struct OpenEntry {
        owner: MutBorrow<Archive>,
        #[not_covariant]
        dependent: Entry,
    }
);

/// A member that is being written.
struct Member {
    entry: OpenEntry,
    crc: Hasher,
    len: u64,
}

pub(crate) struct ZipWriter {
    /// While a member is open, that has it.
    archive: Option<Archive>,
    member: Option<Member>,
    level: u32,
}

impl Member {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.entry.with_dependent_mut(|_, entry| {
            Ok(entry.as_mut().context("the member has ended")?.write_all(bytes)?)
        })
    }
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
        Self { archive: Some(ZipArchiveWriter::new(file)), member: None, level }
    }

    /// Adds a member whose content is `head` and then each of `bodies`.
    pub fn add<B: AsRef<[u8]>>(
        &mut self,
        name: &str,
        head: &[u8],
        bodies: impl IntoIterator<Item = Result<B>>,
        cx: &Context,
    ) -> Result<()> {
        self.begin(name)?;
        self.append(head, cx)?;
        for body in bodies {
            self.append(body?.as_ref(), cx)?;
        }
        self.end()
    }

    /// Starts a member. No other can start until it has ended.
    pub fn begin(&mut self, name: &str) -> Result<()> {
        let archive = self.archive.take().context(STILL_OPEN)?;
        let method =
            if self.level == 0 { CompressionMethod::STORE } else { CompressionMethod::DEFLATE };
        let entry = OpenEntry::try_new(MutBorrow::new(archive), |archive| {
            let entry = archive.borrow_mut().new_file(name).compression_method(method);
            let (entry, _) = entry.unix_permissions(MODE).start()?;
            anyhow::Ok(Some(entry))
        })?;
        self.member = Some(Member { entry, crc: Hasher::new(), len: 0 });
        Ok(())
    }

    /// Adds to the open member.
    pub fn append(&mut self, bytes: &[u8], cx: &Context) -> Result<()> {
        let level = self.level;
        let member = self.member.as_mut().context("no member is open")?;
        member.len += bytes.len() as u64;
        for batch in bytes.chunks(PIECE * BATCH) {
            let encoded = cx.collect(batch.chunks(PIECE), |piece| {
                let mut crc = Hasher::new();
                crc.update(piece);
                (crc, (level > 0).then(|| deflate(piece, level)))
            });
            for (piece, (piece_crc, deflated)) in batch.chunks(PIECE).zip(encoded) {
                member.crc.combine(&piece_crc);
                member.write(deflated.transpose()?.as_deref().unwrap_or(piece))?;
            }
        }
        Ok(())
    }

    /// Completes the open member.
    pub fn end(&mut self) -> Result<()> {
        let mut member = self.member.take().context("no member is open")?;
        if self.level > 0 {
            member.write(&END_OF_DEFLATE)?;
        }
        let Member { mut entry, crc, len } = member;
        let descriptor = DataDescriptorOutput::new(crc.finalize(), len);
        entry
            .with_dependent_mut(|_, entry| entry.take().map(|own| own.finish(descriptor)))
            .transpose()?;
        self.archive = Some(entry.into_owner().into_inner());
        Ok(())
    }

    /// Adds every member of another archive as it is packed there.
    pub fn copy_all(&mut self, from: &ZipReader) -> Result<()> {
        let archive = self.archive.as_mut().context(STILL_OPEN)?;
        for member in &from.members {
            let copy = archive.new_file(member.name.as_str()).compression_method(member.method);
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
        Ok(self.archive.context(STILL_OPEN)?.finish()?.flush()?)
    }
}
