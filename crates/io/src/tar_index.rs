//! Reads the members of a tar in any order, and follows its links.
//!
//! A first pass lists the members. In a plain tar each is then read where it lies. A compressed tar
//! can only be read forward, so a member that is passed before its turn is kept until then.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use wcflow_core::Buffer;
use wcflow_core::prelude::*;

use crate::npy;
use crate::tar_stream::{Link, Member, Step, TarStream};

/// A longer chain of links is taken for a loop, as Linux takes it.
const MAX_LINKS: usize = 40;

/// A path without `.`, `..` and repeated slashes.
fn normalized(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|&last| last != "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

fn copy_of(bytes: &Buffer) -> Result<Buffer> {
    let mut copy = Buffer::new(bytes.len())?;
    copy.copy_from_slice(bytes);
    Ok(copy)
}

/// A tar whose members have been listed. It must be a regular file.
pub struct IndexedTar {
    stream: TarStream,
    members: Vec<Member>,
    /// The members of each normalized name, in order.
    by_name: HashMap<String, Vec<usize>>,
    closed: bool,
    /// How many announced reads of each member are still to come.
    reads_to_come: BTreeMap<usize, usize>,
    /// The content of those of them that the stream has passed.
    kept: HashMap<usize, Buffer>,
}

impl IndexedTar {
    /// Lists the members, which decompresses the whole file and so checks its checksum.
    pub fn open(path: &Path, cx: &Context) -> Result<Self> {
        let mut stream = TarStream::open(path, cx)?;
        let mut members = Vec::new();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        let closed = loop {
            match stream.next(&|_| false)? {
                Step::End { closed } => break closed,
                Step::Member(member, _) => {
                    by_name.entry(normalized(&member.name)).or_default().push(members.len());
                    members.push(member);
                }
            }
        };
        stream.go_to(0, cx)?;
        let reads_to_come = BTreeMap::new();
        Ok(Self { stream, members, by_name, closed, reads_to_come, kept: HashMap::new() })
    }

    /// The members' names, in order. Folders are left out.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|member| member.name.as_str())
    }

    /// Whether it has its closing blocks. If not, it may have been cut between two members.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Announces the members that will be read, so that any order of reading them takes one pass.
    pub fn will_read(&mut self, indices: impl IntoIterator<Item = usize>) {
        if self.stream.is_seekable() {
            return;
        }
        for index in indices {
            // A broken link is an error only when it is read.
            if let Ok(target) = self.resolve(index) {
                *self.reads_to_come.entry(target).or_default() += 1;
            }
        }
    }

    /// Announces the links whose names are `wanted`.
    pub(crate) fn will_read_links(&mut self, wanted: &dyn Fn(&str) -> bool) {
        let is_wanted = |member: &Member| member.link.is_some() && wanted(&member.name);
        let links = (0..self.members.len()).filter(|&index| is_wanted(&self.members[index]));
        self.will_read(links.collect::<Vec<_>>());
    }

    /// The array that the `index`th member holds or leads to.
    pub fn array(&mut self, index: usize, cx: &Context) -> Result<Array> {
        let path = &self.stream.path;
        let member = self.members.get(index).with_context(|| format!("{path:?} has changed"))?;
        let label = format!("{path:?}: member {:?}", member.name);
        let target = self.resolve(index).with_context(|| label.clone())?;
        npy::decode(self.content(target, cx)?, cx).context(label)
    }

    /// The member that holds the content of this one.
    fn resolve(&self, mut index: usize) -> Result<usize> {
        let named = |path: &str| self.by_name.get(&normalized(path)).map_or(&[][..], Vec::as_slice);
        for _ in 0..MAX_LINKS {
            let member = &self.members[index];
            let found = match &member.link {
                None => return Ok(index),
                Some(Link::Hard(target)) => {
                    let earlier = named(target).iter().rfind(|&&other| other < index);
                    earlier.ok_or(target)
                }
                Some(Link::Symbolic(target)) if target.starts_with('/') => Err(target),
                Some(Link::Symbolic(target)) => {
                    named(&format!("{}/../{target}", member.name)).last().ok_or(target)
                }
            };
            index =
                *found.map_err(|to| anyhow!("it links to {to:?}, which is not in the archive"))?;
        }
        bail!("its links form a loop")
    }

    fn content(&mut self, index: usize, cx: &Context) -> Result<Buffer> {
        let content = match self.kept.remove(&index) {
            Some(content) => content,
            None => {
                self.keep_those_before(index, cx)?;
                self.fetch(index, cx)?
            }
        };
        if let Some(reads @ 2..) = self.reads_to_come.remove(&index) {
            self.reads_to_come.insert(index, reads - 1);
            self.kept.insert(index, copy_of(&content)?);
        }
        Ok(content)
    }

    /// Keeps the announced members that lie on the way to this one.
    fn keep_those_before(&mut self, index: usize, cx: &Context) -> Result<()> {
        let next = self.members.partition_point(|member| member.start < self.stream.position());
        let on_the_way = self.reads_to_come.range(next.min(index)..index);
        for other in on_the_way.map(|(&other, _)| other).collect::<Vec<_>>() {
            let content = self.fetch(other, cx)?;
            self.kept.insert(other, content);
        }
        Ok(())
    }

    fn fetch(&mut self, index: usize, cx: &Context) -> Result<Buffer> {
        let listed = &self.members[index];
        self.stream.go_to(listed.start, cx)?;
        match self.stream.next(&|_| true)? {
            Step::Member(found, Some(content)) if found.name == listed.name => Ok(content),
            _ => bail!("{:?} has changed", self.stream.path),
        }
    }
}
