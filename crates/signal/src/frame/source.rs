//! Reads frame files.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use wcflow_core::prelude::*;
use wcflow_core::{Extent, Shard, ShardRange, did_you_mean, listed};
use wcflow_io::{Container, IndexedTar, TarEvent, TarReader, ZipReader};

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
}

/// A file whose members have been listed.
enum Archive {
    Zip(ZipReader),
    Tar(IndexedTar),
}

impl Archive {
    fn names(&self) -> Vec<&str> {
        match self {
            Self::Zip(zip) => zip.names().collect(),
            Self::Tar(tar) => tar.names().collect(),
        }
    }

    fn array(&mut self, index: usize, cx: &Context) -> Result<Array> {
        match self {
            Self::Zip(zip) => zip.array(index, cx),
            Self::Tar(tar) => tar.array(index, cx),
        }
    }
}

enum Reader {
    /// Any member may belong to any event, so all are listed before the first event is given.
    Listed {
        archive: Archive,
        /// Those still to give, with the index of each member to load.
        events: VecDeque<Event<usize>>,
        has_started: bool,
    },
    /// A tar from a pipe, which can be read only once. It is dropped at its end.
    Piped { tar: Option<TarReader>, events: Events<Array> },
}

/// Judges a tar without closing blocks by its events that have not been given.
fn check_unclosed<T>(file: &Path, events: &VecDeque<Event<T>>, cx: &Context) -> Result<()> {
    if let Some(missing) = events.iter().find_map(Event::missing) {
        bail!("{file:?} is cut short: {missing} is missing");
    }
    cx.warn(format_args!("{file:?} has no closing blocks, so it may be cut short"));
    Ok(())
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

    /// Sorts the members of a file into events.
    fn list(&mut self, archive: Archive, cx: &Context) -> Result<Reader> {
        let mut events = Events::new();
        for (index, path) in archive.names().into_iter().enumerate() {
            match Name::parse(path) {
                Some(name) => events.add(name, Some(index)),
                None => self.skipped.members.push(path.into()),
            }
        }
        let mut events = events.queue;
        for event in &mut events {
            let tags = self.tags_to_load(&event.tags());
            event.load_only(tags.as_deref());
        }
        if matches!(&archive, Archive::Tar(tar) if !tar.is_closed()) {
            check_unclosed(&self.inname, &events, cx)?;
        }
        Ok(Reader::Listed { archive, events, has_started: false })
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
        let Some(Reader::Listed { archive, events, has_started }) = &mut self.reader else {
            return self.next_piped_event(cx);
        };
        // Not when opening, since a shard is told its events after that.
        if let Archive::Tar(tar) = archive
            && !*has_started
        {
            tar.will_read(events.iter().flat_map(Event::loaded).copied());
        }
        *has_started = true;
        events.pop_front().map(|event| event.read(|index| archive.array(index, cx))).transpose()
    }

    fn next_piped_event(&mut self, cx: &Context) -> Result<Option<Event<Array>>> {
        let file = &self.inname;
        let tags = self.tags_to_read();
        let wanted = |path: &str| Name::parse(path).is_some_and(|n| n.is_loaded(tags.as_deref()));
        let Some(Reader::Piped { tar, events }) = &mut self.reader else { bail!("not open") };
        while let Some(archive) = tar {
            match archive.next(wanted, cx)? {
                TarEvent::Member(path, array) => match Name::parse(&path) {
                    Some(name) if events.is_late(&name) => bail!(
                        "{file:?}: {name} comes after its event has been given; in a pipe, each \
                         event's members must be next to each other"
                    ),
                    Some(name) => events.add(name, array),
                    None => self.skipped.members.push(path),
                },
                TarEvent::End { closed } => {
                    if !closed {
                        check_unclosed(file, &events.queue, cx)?;
                    }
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
        let file = &self.inname;
        let Skipped { members, tags, .. } = &self.skipped;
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
        let path = &self.inname;
        self.reader = Some(match Container::of(path)? {
            Container::Zip => self.list(Archive::Zip(ZipReader::open(path, cx)?), cx)?,
            Container::Tar(_) if path.is_file() => {
                self.list(Archive::Tar(IndexedTar::open(path, cx)?), cx)?
            }
            Container::Tar(_) => {
                Reader::Piped { tar: Some(TarReader::open(path, cx)?), events: Events::new() }
            }
        });
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        let count = match &self.reader {
            Some(Reader::Listed { events, .. }) => Some(events.len()),
            _ => None,
        };
        Some(Extent { unit: "events", count })
    }

    fn take_share(&mut self, shard: Shard, _: &Context) -> Result<Option<ShardRange>> {
        let Some(Reader::Listed { events, .. }) = &mut self.reader else {
            bail!("{:?} is a pipe, which cannot be read in shards", self.inname);
        };
        let share = shard.share(events.len());
        *events = events.drain(share.range.clone()).collect();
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
