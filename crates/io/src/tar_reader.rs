//! Reads tar archives, plain or compressed, from start to end.

use std::path::Path;

use wcflow_core::prelude::*;

use crate::tar_stream::{Step, TarStream};
use crate::{IndexedTar, npy};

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
    stream: TarStream,
    /// The number of members that lie behind.
    passed: usize,
    /// A second reader of the file, made at the first link, which fetches what links lead to.
    links: Option<Box<IndexedTar>>,
}

impl TarReader {
    /// Opens the file. Its first bytes, not its name, tell the compression, since Wire-Cell writes
    /// plain tars under `.tar.xz`.
    pub fn open(path: &Path, cx: &Context) -> Result<Self> {
        Ok(Self { stream: TarStream::open(path, cx)?, passed: 0, links: None })
    }

    /// Moves to the next member, and reads its array if `wanted` says so of its name. A link gives
    /// the array of the member that it leads to.
    pub fn next(&mut self, wanted: impl Fn(&str) -> bool, cx: &Context) -> Result<TarEvent> {
        match self.stream.next(&wanted)? {
            Step::End { closed } => Ok(TarEvent::End { closed }),
            Step::Member(member, content) => {
                let array = if member.link.is_some() && wanted(&member.name) {
                    Some(self.follow_link(&member.name, &wanted, cx)?)
                } else {
                    let label = || format!("{:?}: member {:?}", self.stream.path, member.name);
                    content.map(|bytes| npy::decode(bytes, cx)).transpose().with_context(label)?
                };
                self.passed += 1;
                Ok(TarEvent::Member(member.name, array))
            }
        }
    }

    fn follow_link(
        &mut self,
        name: &str,
        wanted: &dyn Fn(&str) -> bool,
        cx: &Context,
    ) -> Result<Array> {
        let path = &self.stream.path;
        ensure!(path.is_file(), "{path:?}: member {name:?} is a link, which a pipe cannot follow");
        let links = match &mut self.links {
            Some(links) => links,
            None => {
                let mut links = IndexedTar::open(path, cx)?;
                links.will_read_links(wanted);
                self.links.insert(Box::new(links))
            }
        };
        links.array(self.passed, cx)
    }
}
