//! Steps through the entries of a tar, plain or compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use wcflow_core::Buffer;
use wcflow_core::prelude::*;

use crate::streams::Streams;
use crate::{Codec, text};

const BLOCK: u64 = 512;
const DAMAGED: &str = "the archive is cut short or damaged";

enum Source {
    /// A plain tar in a regular file, where bytes are skipped without being read.
    Seekable {
        file: BufReader<File>,
        len: u64,
    },
    Sequential(Box<Streams<BufReader<File>>>),
}

/// The bytes of the tar, decompressed.
struct Bytes {
    source: Source,
    position: u64,
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match &mut self.source {
            Source::Seekable { file, .. } => file.read(buffer)?,
            Source::Sequential(streams) => streams.read(buffer)?,
        };
        self.position += len as u64;
        Ok(len)
    }
}

impl Bytes {
    /// Only a seekable source can go back.
    fn go_to(&mut self, position: u64) -> Result<()> {
        if let Source::Seekable { file, len } = &mut self.source {
            ensure!(position <= *len, "it ends inside a member");
            file.seek_relative(position as i64 - self.position as i64)?;
            self.position = position;
        } else {
            let distance = position.saturating_sub(self.position);
            io::copy(&mut self.take(distance), &mut io::sink())?;
            ensure!(self.position == position, "it ends inside a member");
        }
        Ok(())
    }

    fn check_only_zeros_follow(&mut self) -> Result<()> {
        let mut rest = [0; 8192];
        while let len @ 1.. = self.read(&mut rest)? {
            ensure!(rest[..len].iter().all(|&byte| byte == 0), "data follow its closing block");
        }
        Ok(())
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

/// The member whose content another one shares.
pub(crate) enum Link {
    /// The name of an earlier member.
    Hard(String),
    /// A path from the link's own folder.
    Symbolic(String),
}

/// An entry that is not a folder.
pub(crate) struct Member {
    pub name: String,
    /// Where its first header is, for [`TarStream::go_to`].
    pub start: u64,
    pub link: Option<Link>,
}

/// What comes next in a tar.
pub(crate) enum Step {
    /// With its content, if that was wanted and it is not a link.
    Member(Member, Option<Buffer>),
    End {
        closed: bool,
    },
}

/// An open tar, between two entries.
pub(crate) struct TarStream {
    pub path: PathBuf,
    bytes: Bytes,
}

impl TarStream {
    /// The first bytes, not the name, tell the compression, since Wire-Cell writes plain tars under
    /// `.tar.xz`.
    pub fn open(path: &Path, cx: &Context) -> Result<Self> {
        let unreadable = || format!("cannot read {path:?}");
        let file = cx.open(path)?;
        let metadata = file.metadata().with_context(unreadable)?;
        let mut file = BufReader::with_capacity(1 << 16, file);
        let start = file.fill_buf().with_context(unreadable)?;
        ensure!(!start.is_empty(), "{path:?} is empty");
        let source = match Codec::of_start(start) {
            Codec::Plain if metadata.is_file() => Source::Seekable { file, len: metadata.len() },
            codec => Source::Sequential(Box::new(Streams::new(codec, file)?)),
        };
        Ok(Self { path: path.into(), bytes: Bytes { source, position: 0 } })
    }

    /// Whether going to any member is cheap.
    pub fn is_seekable(&self) -> bool {
        matches!(self.bytes.source, Source::Seekable { .. })
    }

    /// The number of bytes of the tar that lie behind.
    pub fn position(&self) -> u64 {
        self.bytes.position
    }

    /// Goes to the start of a member. Going back in a compressed tar reads it again.
    pub fn go_to(&mut self, start: u64, cx: &Context) -> Result<()> {
        if start < self.position() && !self.is_seekable() {
            *self = Self::open(&self.path, cx)?;
        }
        self.bytes.go_to(start).with_context(|| format!("{:?}: {DAMAGED}", self.path))
    }

    /// Moves to the next member, and reads its content if `wanted` says so of its name.
    pub fn next(&mut self, wanted: &dyn Fn(&str) -> bool) -> Result<Step> {
        loop {
            let mut name = None;
            let step = self.entry(&mut name, wanted).with_context(|| match &name {
                Some(name) => format!("{:?}: member {name:?}", self.path),
                None => format!("{:?}", self.path),
            });
            if let Some(step) = step? {
                return Ok(step);
            }
        }
    }

    /// `None` for a folder. Sets `name` as soon as it is known, for messages.
    fn entry(
        &mut self,
        name: &mut Option<String>,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Option<Step>> {
        let start = self.position();
        // `tar` borrows its reader, so each member is read as the first of a new archive.
        let mut archive = tar::Archive::new(&mut self.bytes);
        let Some(mut entry) = archive.entries()?.next().transpose().context(DAMAGED)? else {
            let closed = self.position() > start;
            // Only reading to the end checks the compressor's checksum.
            self.bytes.check_only_zeros_follow().context(DAMAGED)?;
            return Ok(Some(Step::End { closed }));
        };
        let kind = entry.header().entry_type();
        let name = name.insert(text::decode(entry.path_bytes().into())).clone();
        let target = || text::decode(entry.link_name_bytes().unwrap_or_default().into());
        let link = match kind {
            tar::EntryType::Link => Some(Link::Hard(target())),
            tar::EntryType::Symlink => Some(Link::Symbolic(target())),
            _ => None,
        };
        let is_member = !kind.is_dir() && !kind.is_pax_global_extensions();
        let len = entry.size();
        let mut content = None;
        let mut unread = 0;
        if is_member && link.is_none() && wanted(&name) {
            ensure!(!name.contains("GNUSparseFile."), "it is a sparse file in pax form");
            content = Some(read_claimed(&mut entry, len as usize).context(DAMAGED)?);
        } else if kind.is_gnu_sparse() {
            // Its length counts holes, which are not in the archive.
            unread = entry.header().entry_size().context(DAMAGED)?;
        } else {
            unread = len;
        }
        let end = self.position().checked_add(unread);
        let end = end.and_then(|end| end.checked_next_multiple_of(BLOCK)).context(DAMAGED)?;
        self.bytes.go_to(end).context(DAMAGED)?;
        Ok(is_member.then_some(Step::Member(Member { name, start, link }, content)))
    }
}
