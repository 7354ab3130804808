//! Reads frame files.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use wcflow_core::prelude::*;
use wcflow_core::{Extent, Shard, Share, did_you_mean, listed};
use wcflow_io::{Container, TarEvent, TarReader, ZipReader};

use super::Frame;
use super::events::{Event, Events, Name};

/// Gives one frame for each event of a frame file, in file order.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct FrameSource {
    /// The file: `.npz`, `.zip`, or `.tar`, plain or compressed.
    inname: PathBuf,
    /// The tagged blocks to load. Untagged blocks and masks always load.
    #[serde(default)]
    tags: Vec<String>,
    /// Whether every tagged block loads, whatever `tags` says.
    #[serde(default)]
    all_tags: bool,
    /// Whether an event that has only tagged blocks, all of one tag, loads them when `tags` is empty.
    #[serde(default)]
    only_tag: bool,
    /// Frame tags to put on every frame.
    #[serde(default)]
    frame_tags: BTreeSet<String>,
    /// If positive, replaces the file's sample period.
    #[serde(default)]
    #[schemars(extend("x-usual" = crate::usual::tick().or_zero()))]
    tick: f64,
    #[serde(skip)]
    reader: Option<Reader>,
    #[serde(skip)]
    skipped: Skipped,
    /// The tags to load, or else all.
    #[serde(skip)]
    selection: Option<Vec<String>>,
    #[serde(skip)]
    share: Option<TarShare>,
}

/// A shard's part of a tar.
struct TarShare {
    events: usize,
    /// For each entry still to be read, whether it is the shard's. Others are not decoded.
    entries: VecDeque<bool>,
}

enum Reader {
    Zip(ZipReader, Events<usize>),
    /// The archive is dropped at its end.
    Tar(Option<TarReader>, Events<Array>),
}

/// What has been passed over. Until a frame comes, that may be the whole file, which is an error
/// rather than many warnings.
#[derive(Default)]
struct Skipped {
    members: Vec<String>,
    events: Vec<i64>,
    tags: BTreeSet<String>,
    gave_frame: bool,
}

impl FrameSource {
    /// A source outside any graph, which loads the untagged blocks and those with this tag.
    pub fn opened(path: &Path, tag: &str, cx: &Context) -> Result<Self> {
        let tags = Vec::from_iter((!tag.is_empty()).then(|| tag.into()));
        let mut source = Self { inname: path.into(), tags, ..Self::default() };
        source.open(cx).map(|()| source)
    }

    /// Counts a tar's events, which takes a pass over it, and keeps to the shard's.
    fn share_tar(&mut self, shard: Shard, cx: &Context) -> Result<Share> {
        let (mut tar, mut events) = (TarReader::open(&self.inname, cx)?, Events::<()>::new());
        let mut owners = Vec::new();
        while let TarEvent::Member(name, _) = tar.next(|_| false, cx)? {
            owners.push(Name::parse(&name).map(|name| events.add(name, None)));
        }
        let share = shard.share(events.queue.len());
        let is_own = |owner: Option<usize>| owner.is_none_or(|event| share.range.contains(&event));
        let mut entries: VecDeque<_> = owners.into_iter().map(is_own).collect();
        if share.range.end == share.total {
            // The archive's end, which may be cut short.
            entries.push_back(true);
        }
        entries.truncate(entries.iter().rposition(|&own| own).map_or(0, |last| last + 1));
        self.share = Some(TarShare { events: share.range.len(), entries });
        Ok(share)
    }

    fn takes_only_tag(&self) -> bool {
        self.only_tag && !self.all_tags && self.tags.is_empty()
    }

    /// The tags whose members are read, or else all. Which tag is the only one shows only later.
    fn tags_to_read(&self) -> Option<Vec<String>> {
        self.selection.clone().filter(|_| !self.takes_only_tag())
    }

    /// The tags to load from an event that has these, or else all.
    fn tags_to_load(&self, present: &[&str]) -> Option<Vec<String>> {
        match present {
            [only] if self.takes_only_tag() => Some(vec![only.to_string()]),
            _ => self.selection.clone(),
        }
    }

    fn next_event(&mut self, cx: &Context) -> Result<Option<Event<Array>>> {
        let tags = self.tags_to_read();
        let tags = tags.as_deref();
        let next_tags = match &self.reader {
            Some(Reader::Zip(_, events)) => events.queue.front().map(Event::tags),
            _ => None,
        };
        let next_tags = self.tags_to_load(&next_tags.unwrap_or_default());
        let (tar, events) = match self.reader.as_mut().context("not open")? {
            Reader::Zip(zip, events) => {
                let Some(mut event) = events.queue.pop_front() else { return Ok(None) };
                event.load_only(next_tags.as_deref());
                return event.read(|index| zip.array(index, cx)).map(Some);
            }
            Reader::Tar(tar, events) => (tar, events),
        };
        while let Some(archive) = tar {
            let entry = self.share.as_mut().map_or(Some(true), |share| share.entries.pop_front());
            let Some(is_own) = entry else { break };
            let wanted = |name: &str| Name::parse(name).is_some_and(|name| name.is_loaded(tags));
            match archive.next(|name| is_own && wanted(name), cx)? {
                TarEvent::Member(..) if !is_own => {}
                TarEvent::Member(name, array) => match Name::parse(&name) {
                    Some(name) => _ = events.add(name, array),
                    None => self.skipped.members.push(name),
                },
                TarEvent::End { closed: true } => *tar = None,
                TarEvent::End { closed: false } => {
                    if let Some(missing) = events.queue.iter().find_map(Event::missing) {
                        bail!("{:?} is cut short: {missing} is missing", self.inname);
                    }
                    cx.warn(format_args!(
                        "{:?} has no closing blocks, so it may be cut short",
                        self.inname
                    ));
                    *tar = None;
                }
            }
            if let Some(event) = events.pop_due() {
                return Ok(Some(event));
            }
        }
        Ok(events.queue.pop_front())
    }

    fn warn_of_skipped(&mut self, cx: &Context) {
        let file = &self.inname;
        for member in self.skipped.members.drain(..) {
            cx.warn(format_args!("{file:?}: skipping {member:?}, which is not part of a frame"));
        }
        for ident in self.skipped.events.drain(..) {
            cx.warn(format_args!("{file:?}: skipping event {ident}, which has no selected block"));
        }
    }

    fn check_something_loaded(&self) -> Result<()> {
        let (file, Skipped { members, tags, .. }) = (&self.inname, &self.skipped);
        let hint = self.tags.first().map(|tag| did_you_mean(tag, tags)).unwrap_or_default();
        ensure!(
            tags.is_empty() || !self.takes_only_tag(),
            "{file:?} has the tags {}; choose with the key \"tags\", or in adc-to-spng with -A tag=TAG",
            listed(tags)
        );
        ensure!(
            tags.is_empty(),
            "key \"tags\" is {:?}{hint}, which loads nothing from {file:?}; its tags are {}",
            self.tags,
            listed(tags)
        );
        ensure!(members.is_empty(), "{file:?} holds no frame; its members are {}", listed(members));
        Ok(())
    }
}

impl Source for FrameSource {
    type Out = Frame;

    fn check(&self) -> Result<()> {
        Container::of(&self.inname).map(drop).context("key \"inname\"")
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.selection = (!self.all_tags).then(|| self.tags.clone());
        let tags = self.tags_to_read();
        let tags = tags.as_deref();
        self.reader = Some(match Container::of(&self.inname)? {
            Container::Tar(_) => {
                Reader::Tar(Some(TarReader::open(&self.inname, cx)?), Events::new())
            }
            Container::Zip => {
                let (zip, mut events) = (ZipReader::open(&self.inname, cx)?, Events::new());
                for (index, path) in zip.names().enumerate() {
                    match Name::parse(path) {
                        Some(name) => {
                            events.add(name.clone(), name.is_loaded(tags).then_some(index));
                        }
                        None => self.skipped.members.push(path.into()),
                    }
                }
                Reader::Zip(zip, events)
            }
        });
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        let count = match &self.reader {
            Some(Reader::Zip(_, events)) => Some(events.queue.len()),
            _ => self.share.as_ref().map(|share| share.events),
        };
        Some(Extent { unit: "events", count })
    }

    fn take_share(&mut self, shard: Shard, cx: &Context) -> Result<Option<Share>> {
        let Some(Reader::Zip(_, events)) = &mut self.reader else {
            return self.share_tar(shard, cx).map(Some);
        };
        let share = shard.share(events.queue.len());
        events.queue = events.queue.drain(share.range.clone()).collect();
        Ok(Some(share))
    }

    fn next(&mut self, cx: &Context) -> Result<Option<Frame>> {
        while let Some(event) = self.next_event(cx)? {
            self.skipped.tags.extend(event.tags().into_iter().map(String::from));
            let ident = event.ident;
            let tags = self.tags_to_load(&event.tags());
            let frame = event
                .into_frame(tags.as_deref(), cx)
                .with_context(|| format!("{:?}", self.inname))?;
            let Some(frame) = frame else {
                self.skipped.events.push(ident);
                continue;
            };
            self.skipped.gave_frame = true;
            self.warn_of_skipped(cx);
            let tick = if self.tick > 0.0 { self.tick } else { frame.tick };
            return Ok(Some(Frame { tick, tags: self.frame_tags.clone(), ..frame }));
        }
        if !self.skipped.gave_frame {
            self.check_something_loaded()?;
            cx.warn(format_args!("{:?} holds no frame", self.inname));
        }
        self.warn_of_skipped(cx);
        Ok(None)
    }
}
