//! Reads zip archives, in any order and with repeated names.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crc32fast::Hasher;
use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipArchiveEntryWayfinder};
use wcflow_core::Buffer;
use wcflow_core::prelude::*;

use crate::{MAX_RATIO, npy};

/// Bytes read and summed at once: they stay in cache between the two.
const PIECE: usize = 1 << 19;

pub(crate) struct Member {
    pub name: String,
    pub place: ZipArchiveEntryWayfinder,
    pub method: CompressionMethod,
    encrypted: bool,
    pub crc: u32,
}

/// An open zip archive.
pub struct ZipReader {
    path: PathBuf,
    file: File,
    pub(crate) archive: ZipArchive<FileReader>,
    pub(crate) members: Vec<Member>,
}

impl ZipReader {
    /// Reads the list of members.
    pub fn open(path: &Path, cx: &Context) -> Result<Self> {
        let file = cx.open(path)?;
        Self::list(path, file)
            .with_context(|| format!("{path:?} is cut short or not a zip archive"))
    }

    fn list(path: &Path, file: File) -> Result<Self> {
        let mut buffer = vec![0; 1 << 18];
        let archive = ZipArchive::from_file(file.try_clone()?, &mut buffer)?;
        let mut entries = archive.entries(&mut buffer);
        let mut members = Vec::new();
        let mut count = 0;
        while let Some(entry) = entries.next_entry()? {
            count += 1;
            if !entry.is_dir() {
                members.push(Member {
                    name: crate::text::decode(entry.file_path().as_ref().into()),
                    place: entry.wayfinder(),
                    method: entry.compression_method(),
                    encrypted: entry.flags().is_encrypted(),
                    crc: entry.crc32(),
                });
            }
        }
        let listed = archive.entries_hint();
        ensure!(count >= listed, "its directory holds {count} of {listed} members");
        Ok(Self { path: path.into(), file, archive, members })
    }

    /// The members' names, in order. Folders are left out.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|member| member.name.as_str())
    }

    /// The array that the `index`th member holds.
    pub fn array(&self, index: usize, cx: &Context) -> Result<Array> {
        self.decode(index, cx, |bytes| npy::decode(bytes, cx))
    }

    /// The bytes of the `index`th member.
    pub fn bytes(&self, index: usize, cx: &Context) -> Result<Buffer> {
        self.decode(index, cx, Ok)
    }

    /// The first bytes of the `index`th member, unchecked.
    pub(crate) fn start_of(&self, index: usize, len: u64) -> Result<Vec<u8>> {
        use std::io::Read;
        let member = &self.members[index];
        let mut bytes = Vec::new();
        let packed = self.archive.get_entry(member.place)?.reader();
        match member.method {
            CompressionMethod::STORE => packed.take(len).read_to_end(&mut bytes)?,
            _ => flate2::read::DeflateDecoder::new(packed).take(len).read_to_end(&mut bytes)?,
        };
        Ok(bytes)
    }

    /// What `decode` makes of the bytes of the `index`th member.
    pub(crate) fn decode<T>(
        &self,
        index: usize,
        cx: &Context,
        decode: impl FnOnce(Buffer) -> Result<T>,
    ) -> Result<T> {
        let member = &self.members[index];
        let decoded = self.read(member, cx).and_then(decode);
        decoded.with_context(|| format!("{:?}: member {:?}", self.path, member.name))
    }

    fn read(&self, member: &Member, cx: &Context) -> Result<Buffer> {
        ensure!(!member.encrypted, "it is encrypted");
        let (start, end) = self.archive.get_entry(member.place)?.compressed_data_range();
        ensure!(start <= end && end <= self.file.metadata()?.len(), "it lies outside the file");
        let packed_len = end - start;
        let len = member.place.uncompressed_size_hint();
        let mut bytes = Buffer::new(packed_len as usize)?;
        let stored = member.method == CompressionMethod::STORE;
        let sums = cx.collect(bytes.chunks_mut(PIECE).enumerate(), |(index, piece)| {
            self.file.read_exact_at(piece, start + (index * PIECE) as u64)?;
            std::io::Result::Ok(checksum(if stored { piece } else { &[] }))
        });
        let mut sums = sums.into_iter().collect::<Result<Vec<_>, _>>()?;
        if !stored {
            let method = member.method;
            ensure!(
                method == CompressionMethod::DEFLATE,
                "it is packed by {method}, not by deflate"
            );
            ensure!(len / MAX_RATIO <= packed_len, "{packed_len} bytes cannot inflate to {len}");
            let packed = std::mem::replace(&mut bytes, Buffer::new(len as usize)?);
            let inflated = libdeflater::Decompressor::new().deflate_decompress(&packed, &mut bytes);
            ensure!(inflated == Ok(bytes.len()), "its deflated data are damaged");
            sums = cx.collect(bytes.chunks(PIECE), checksum);
        }
        let mut crc = Hasher::new();
        sums.iter().for_each(|sum| crc.combine(sum));
        ensure!(crc.finalize() == member.crc, "its checksum is wrong, so it is damaged");
        Ok(bytes)
    }
}

fn checksum(bytes: &[u8]) -> Hasher {
    let mut crc = Hasher::new();
    crc.update(bytes);
    crc
}
