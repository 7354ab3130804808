//! Reads tar archives, plain or compressed, from start to end.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use wcflow_core::Buffer;
use wcflow_core::prelude::*;

use crate::npy;

const BLOCK: u64 = 512;

struct Counted {
    reader: Box<dyn Read + Send>,
    position: u64,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.reader.read(buffer)?;
        self.position += len as u64;
        Ok(len)
    }
}

/// Reads as many bytes as a header claims, allocating little more than have really come.
fn read_claimed(reader: &mut impl Read, len: usize) -> Result<Buffer> {
    const TRUSTED: usize = 128 << 20;
    let mut bytes = Buffer::new(0)?;
    while bytes.len() < len {
        let mut longer = Buffer::new(len.min(TRUSTED.max(4 * bytes.len())))?;
        longer[..bytes.len()].copy_from_slice(&bytes);
        reader.read_exact(&mut longer[bytes.len()..])?;
        bytes = longer;
    }
    Ok(bytes)
}

/// What comes next in a tar.
pub enum TarEvent {
    /// A member's name, and its array if it was wanted.
    Member(String, Option<Array>),
    /// The archive has ended.
    End {
        /// Whether it had its closing blocks. If not, it may have been cut between two members.
        closed: bool,
    },
}

/// An open tar archive.
pub struct TarReader {
    path: PathBuf,
    stream: Counted,
}

impl TarReader {
    /// Opens the file. Its first bytes, not its name, tell the compression, since Wire-Cell writes
    /// plain tars under `.tar.xz`.
    pub fn open(path: &Path, cx: &Context) -> Result<Self> {
        let mut file = BufReader::with_capacity(1 << 16, cx.open(path)?);
        let reader: Box<dyn Read + Send> =
            match file.fill_buf().with_context(|| format!("cannot read {path:?}"))? {
                [] => bail!("{path:?} is empty"),
                [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
                [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
                [0xfd, b'7', b'z', ..] => {
                    Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(file))
                }
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                    Box::new(zstd::Decoder::with_buffer(file)?)
                }
                _ => Box::new(file),
            };
        Ok(Self { path: path.into(), stream: Counted { reader, position: 0 } })
    }

    /// Moves to the next member, and reads its array if `wanted` says so of its name.
    pub fn next(&mut self, wanted: impl Fn(&str) -> bool, cx: &Context) -> Result<TarEvent> {
        let path = self.path.clone();
        loop {
            let mut name = None;
            let entry = self.entry(&mut name, &wanted);
            let member =
                || name.as_ref().map_or(String::new(), |name| format!(": member {name:?}"));
            let bytes = match entry.with_context(|| format!("{path:?}{}", member()))? {
                Entry::End { closed } => return Ok(TarEvent::End { closed }),
                Entry::NotAFile => continue,
                Entry::File(bytes) => bytes,
            };
            let array = bytes.map(|bytes| npy::decode(bytes, cx)).transpose();
            let array = array.with_context(|| format!("{path:?}{}", member()))?;
            return Ok(TarEvent::Member(name.unwrap_or_default(), array));
        }
    }

    fn entry(&mut self, name: &mut Option<String>, wanted: &dyn Fn(&str) -> bool) -> Result<Entry> {
        const DAMAGED: &str = "the archive is cut short or damaged";
        let start = self.stream.position;
        // `tar` borrows its reader, so each member is read as the first of a new archive.
        let mut archive = tar::Archive::new(&mut self.stream);
        let Some(mut entry) = archive.entries()?.next().transpose().context(DAMAGED)? else {
            let closed = self.stream.position > start;
            // Only reading to the end checks the compressor's checksum.
            self.check_only_zeros_follow().context(DAMAGED)?;
            return Ok(Entry::End { closed });
        };
        let kind = entry.header().entry_type();
        let name = name.insert(String::from_utf8_lossy(&entry.path_bytes()).into());
        let found = if kind.is_dir() || kind.is_pax_global_extensions() {
            Entry::NotAFile
        } else if wanted(name) {
            ensure!(!kind.is_hard_link() && !kind.is_symlink(), "it is a link, not a file");
            let len = entry.size() as usize;
            Entry::File(Some(read_claimed(&mut entry, len).context(DAMAGED)?))
        } else {
            let skipped = io::copy(&mut entry, &mut io::sink()).context(DAMAGED)?;
            ensure!(skipped == entry.size(), DAMAGED);
            Entry::File(None)
        };
        let padding = self.stream.position.next_multiple_of(BLOCK) - self.stream.position;
        self.stream.read_exact(&mut [0; BLOCK as usize][..padding as usize]).context(DAMAGED)?;
        Ok(found)
    }

    fn check_only_zeros_follow(&mut self) -> Result<()> {
        let mut rest = [0; 8192];
        while let len @ 1.. = self.stream.read(&mut rest)? {
            ensure!(rest[..len].iter().all(|&byte| byte == 0), "data follow its closing block");
        }
        Ok(())
    }
}

enum Entry {
    File(Option<Buffer>),
    NotAFile,
    End { closed: bool },
}
