//! The archive formats, told apart by the ending of the file's name.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use wcflow_core::listed;
use wcflow_core::prelude::*;

use crate::npy;
use crate::zip_writer::ZipWriter;

/// The compression around a tar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Codec {
    Plain,
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

/// A kind of archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// A zip, which `.npz` is too.
    Zip,
    /// A tar.
    Tar(Codec),
}

const ENDINGS: [(&str, Container); 12] = [
    (".npz", Container::Zip),
    (".zip", Container::Zip),
    (".tar", Container::Tar(Codec::Plain)),
    (".tar.gz", Container::Tar(Codec::Gzip)),
    (".tgz", Container::Tar(Codec::Gzip)),
    (".tar.bz2", Container::Tar(Codec::Bzip2)),
    (".tbz", Container::Tar(Codec::Bzip2)),
    (".tbz2", Container::Tar(Codec::Bzip2)),
    (".tar.xz", Container::Tar(Codec::Xz)),
    (".txz", Container::Tar(Codec::Xz)),
    (".tar.zst", Container::Tar(Codec::Zstd)),
    (".tzst", Container::Tar(Codec::Zstd)),
];

impl Container {
    /// The container that the name's ending stands for.
    pub fn of(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let found = ENDINGS.iter().find(|(ending, _)| name.ends_with(ending));
        let endings = || listed(ENDINGS.map(|(ending, _)| ending));
        Ok(found.with_context(|| format!("{path:?} ends in none of {}", endings()))?.1)
    }
}

/// A compressor that must be told when its input is complete.
trait Encoder: Write + Send {
    fn close(self: Box<Self>) -> io::Result<BufWriter<File>>;
}

impl Encoder for BufWriter<File> {
    fn close(self: Box<Self>) -> io::Result<BufWriter<File>> {
        Ok(*self)
    }
}

macro_rules! encoders {
    ($($type:ty),*) => {$(
        impl Encoder for $type {
            fn close(self: Box<Self>) -> io::Result<BufWriter<File>> {
                self.finish()
            }
        }
    )*};
}

encoders!(
    flate2::write::GzEncoder<BufWriter<File>>,
    bzip2::write::BzEncoder<BufWriter<File>>,
    liblzma::write::XzEncoder<BufWriter<File>>,
    zstd::Encoder<'static, BufWriter<File>>
);

enum Format {
    Zip(ZipWriter),
    Tar(tar::Builder<Box<dyn Encoder>>),
}

/// Writes arrays into an archive. The same arrays always give the same bytes.
pub struct ArchiveWriter {
    path: PathBuf,
    format: Format,
}

/// 1980-01-01, which NumPy too gives every member.
const MODIFIED: u64 = 315_532_800;

impl ArchiveWriter {
    /// Starts the archive that the name's ending asks for. A `level` of 0 stores a zip's members
    /// as they are; otherwise it is from 1, the fastest, to 9.
    pub fn create(path: &Path, level: u32, cx: &Context) -> Result<Self> {
        Self::create_as(Container::of(path)?, path, level, cx)
    }

    /// Like [`ArchiveWriter::create`], whatever the name.
    pub fn create_as(container: Container, path: &Path, level: u32, cx: &Context) -> Result<Self> {
        Self::new(container, cx.create(path)?.file, path, level)
    }

    /// Writes into an open file; `path` is for messages.
    pub fn new(container: Container, file: File, path: &Path, level: u32) -> Result<Self> {
        ensure!(level <= 9, "compression level {level} is not from 0 to 9");
        let file = BufWriter::with_capacity(1 << 16, file);
        let tar = |encoder: Box<dyn Encoder>| Format::Tar(tar::Builder::new(encoder));
        let effort = level.max(1);
        let format = match container {
            Container::Zip => Format::Zip(ZipWriter::new(file, level)),
            Container::Tar(Codec::Plain) => tar(Box::new(file)),
            Container::Tar(Codec::Gzip) => {
                tar(Box::new(flate2::write::GzEncoder::new(file, flate2::Compression::new(level))))
            }
            Container::Tar(Codec::Bzip2) => {
                tar(Box::new(bzip2::write::BzEncoder::new(file, bzip2::Compression::new(effort))))
            }
            Container::Tar(Codec::Xz) => {
                tar(Box::new(liblzma::write::XzEncoder::new(file, effort)))
            }
            Container::Tar(Codec::Zstd) => {
                let mut encoder = zstd::Encoder::new(file, effort as i32)?;
                encoder.include_checksum(true)?;
                tar(Box::new(encoder))
            }
        };
        Ok(Self { path: path.into(), format })
    }

    /// Adds the member `name.npy`.
    pub fn add_array(&mut self, name: &str, array: &Array, cx: &Context) -> Result<()> {
        let header = npy::header(array.dtype(), array.shape());
        self.add(&format!("{name}.npy"), &header, array.bytes(), cx)
    }

    /// Adds a member whose content is `head` and then `body`.
    pub fn add(&mut self, name: &str, head: &[u8], body: &[u8], cx: &Context) -> Result<()> {
        let added = match &mut self.format {
            Format::Zip(zip) => zip.add(name, head, [Ok(body)], cx),
            Format::Tar(tar) => {
                let mut header = tar::Header::new_gnu();
                header.set_entry_type(tar::EntryType::Regular);
                header.set_size((head.len() + body.len()) as u64);
                header.set_mode(0o644);
                header.set_mtime(MODIFIED);
                header.set_uid(0);
                header.set_gid(0);
                tar.append_data(&mut header, name, head.chain(body)).map_err(Into::into)
            }
        };
        added.with_context(|| format!("cannot write {name:?} to {:?}", self.path))
    }

    /// The zip's own writer, which can keep a member open.
    pub(crate) fn zip(&mut self) -> Option<&mut ZipWriter> {
        match &mut self.format {
            Format::Zip(zip) => Some(zip),
            Format::Tar(_) => None,
        }
    }

    /// Completes the archive.
    pub fn finish(self) -> Result<()> {
        let close = || match self.format {
            Format::Zip(zip) => zip.finish(),
            Format::Tar(tar) => Ok(tar.into_inner()?.close()?.flush()?),
        };
        close().with_context(|| format!("cannot write {:?}", self.path))
    }
}
