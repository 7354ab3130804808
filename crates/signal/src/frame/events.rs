//! Sorts the members of a frame file into events, and makes a frame of each.

use std::collections::{HashMap, VecDeque};

use wcflow_core::prelude::*;

use super::{Block, Frame, integers};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Frame,
    Channels,
    Tickinfo,
    Summary,
    Chanmask,
}

const KINDS: [(&str, Kind); 5] = [
    ("frame", Kind::Frame),
    ("channels", Kind::Channels),
    ("tickinfo", Kind::Tickinfo),
    ("summary", Kind::Summary),
    ("chanmask", Kind::Chanmask),
];

/// `<kind>_<tag>_<ident>.npy`.
#[derive(Clone, PartialEq)]
pub(super) struct Name {
    kind: Kind,
    tag: String,
    ident: i64,
}

impl Name {
    /// Nothing for a member of another kind.
    pub fn parse(path: &str) -> Option<Self> {
        let (kind, rest) =
            path.rsplit(['/', '\\']).next()?.strip_suffix(".npy")?.split_once('_')?;
        let (tag, ident) = rest.rsplit_once('_')?;
        let (_, kind) = KINDS.into_iter().find(|(name, _)| *name == kind)?;
        Some(Self { kind, tag: tag.into(), ident: ident.parse().ok()? })
    }

    /// Whether a source that asks for these tags, or else for all, reads the member.
    pub fn is_loaded(&self, tags: Option<&[String]>) -> bool {
        self.kind == Kind::Chanmask || is_selected(&self.tag, tags)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "member \"{}_{}_{}.npy\"", KINDS[self.kind as usize].0, self.tag, self.ident)
    }
}

fn is_untagged(tag: &str) -> bool {
    matches!(tag, "*" | "")
}

fn is_selected(tag: &str, tags: Option<&[String]>) -> bool {
    is_untagged(tag) || tags.is_none_or(|tags| tags.iter().any(|own| own == tag))
}

/// The members of one event, each with a `T` if it is loaded.
pub(super) struct Event<T> {
    pub ident: i64,
    members: Vec<(Name, Option<T>)>,
}

/// Events in order of first appearance.
pub(super) struct Events<T> {
    pub queue: VecDeque<Event<T>>,
    /// Whether the latest member went to the first event, which may then have more to come.
    first_is_open: bool,
    /// The number of events that [`Events::pop_due`] has given.
    given: usize,
    /// The latest event of each ident, counted from the start of the file.
    latest: HashMap<i64, usize>,
    /// The members of the last event given with each ident.
    given_names: HashMap<i64, Vec<Name>>,
}

impl<T> Events<T> {
    pub fn new() -> Self {
        Self {
            queue: VecDeque::new(),
            first_is_open: false,
            given: 0,
            latest: HashMap::new(),
            given_names: HashMap::new(),
        }
    }

    /// The place in the queue of the latest event with this ident.
    fn place(&self, ident: i64) -> Option<usize> {
        self.latest.get(&ident)?.checked_sub(self.given)
    }

    /// A name that comes again starts a new event.
    pub fn add(&mut self, name: Name, content: Option<T>) {
        let lacks = |event: &Event<T>| event.members.iter().all(|(other, _)| *other != name);
        let open = self.place(name.ident).filter(|&index| lacks(&self.queue[index]));
        let index = open.unwrap_or_else(|| {
            self.latest.insert(name.ident, self.given + self.queue.len());
            self.queue.push_back(Event { ident: name.ident, members: Vec::new() });
            self.queue.len() - 1
        });
        self.queue[index].members.push((name, content));
        self.first_is_open = index == 0;
    }

    /// Whether a member belongs to an event that [`Events::pop_due`] has given.
    pub fn is_late(&self, name: &Name) -> bool {
        self.place(name.ident).is_none()
            && self.given_names.get(&name.ident).is_some_and(|names| !names.contains(name))
    }

    /// The first event, if it is whole and the file has moved on from it.
    pub fn pop_due(&mut self) -> Option<Event<T>> {
        let first = self.queue.front().filter(|_| !self.first_is_open)?;
        if first.tags().is_empty() || first.missing().is_some() {
            return None;
        }
        let names = first.members.iter().map(|(name, _)| name.clone());
        self.given_names.insert(first.ident, names.collect());
        self.given += 1;
        self.first_is_open = true;
        self.queue.pop_front()
    }
}

impl<T> Event<T> {
    /// The tag of each block, in order of first appearance.
    pub fn tags(&self) -> Vec<&str> {
        let mut tags = Vec::new();
        for (name, _) in self.members.iter().filter(|(name, _)| name.kind != Kind::Chanmask) {
            if !tags.contains(&name.tag.as_str()) {
                tags.push(name.tag.as_str());
            }
        }
        tags
    }

    fn name(&self, kind: Kind, tag: &str) -> Name {
        Name { kind, tag: tag.into(), ident: self.ident }
    }

    /// A member that one of its blocks lacks.
    pub fn missing(&self) -> Option<Name> {
        let required =
            |tag| [Kind::Frame, Kind::Channels, Kind::Tickinfo].map(|kind| self.name(kind, tag));
        self.tags()
            .into_iter()
            .flat_map(required)
            .find(|name| self.members.iter().all(|m| m.0 != *name))
    }

    /// Spares reading the blocks that these tags do not select.
    pub fn load_only(&mut self, tags: Option<&[String]>) {
        for (_, content) in self.members.iter_mut().filter(|(name, _)| !name.is_loaded(tags)) {
            *content = None;
        }
    }

    /// What stands for each loaded member.
    pub fn loaded(&self) -> impl Iterator<Item = &T> {
        self.members.iter().filter_map(|(_, content)| content.as_ref())
    }

    /// Reads the loaded members.
    pub fn read<U>(self, mut read: impl FnMut(T) -> Result<U>) -> Result<Event<U>> {
        let member =
            |(name, content): (Name, Option<T>)| Ok((name, content.map(&mut read).transpose()?));
        Ok(Event {
            ident: self.ident,
            members: self.members.into_iter().map(member).collect::<Result<_>>()?,
        })
    }
}

impl Event<Array> {
    /// Passes a member's array to `read`, naming the member in any error.
    fn take<R>(
        &mut self,
        kind: Kind,
        tag: &str,
        read: impl FnOnce(Array) -> Result<R>,
    ) -> Result<Option<R>> {
        let name = self.name(kind, tag);
        let array = self.members.iter_mut().find(|m| m.0 == name).and_then(|m| m.1.take());
        array.map(read).transpose().with_context(|| name.to_string())
    }

    fn require<R>(
        &mut self,
        kind: Kind,
        tag: &str,
        read: impl FnOnce(Array) -> Result<R>,
    ) -> Result<R> {
        self.take(kind, tag, read)?.with_context(|| format!("{} is missing", self.name(kind, tag)))
    }

    /// A block, with its time and tick.
    fn block(&mut self, tag: &str, cx: &Context) -> Result<(Block, [f64; 2])> {
        let samples = self.require(Kind::Frame, tag, |array| match *array.shape() {
            [_, _] => array.cast(DType::F32, cx),
            [0] => Array::blank(DType::F32, &[0, 0]),
            _ => bail!("its shape is {:?}; expected (channels, ticks)", array.shape()),
        })?;
        let per_row = |array: Array, what: &str| {
            let rows = samples.shape()[0];
            let shape = array.shape();
            let fits = array.len() == rows && shape.iter().filter(|&&len| len > 1).count() <= 1;
            ensure!(fits, "its shape is {shape:?}; expected {what} for the frame's {rows} rows");
            Ok(array)
        };
        let channels =
            self.require(Kind::Channels, tag, |array| integers(per_row(array, "channels")?, cx))?;
        let summary = self.take(Kind::Summary, tag, |array| {
            Ok(per_row(array, "values")?.cast(DType::F64, cx)?.as_slice::<f64>()?.to_vec())
        })?;
        let (clock, tbin) = self.require(Kind::Tickinfo, tag, |array| {
            let array = array.cast(DType::F64, cx)?;
            let &[time, tick, tbin, ..] = array.as_slice::<f64>()? else {
                bail!("it has {} values; expected time, tick and tbin", array.len());
            };
            ensure!(
                tbin as i32 as f64 == tbin.trunc(),
                "its tbin, {tbin}, is not a 32-bit integer"
            );
            Ok(([time, tick], tbin as i32))
        })?;
        let (tag, summary) = if is_untagged(tag) { ("", None) } else { (tag, summary) };
        Ok((Block { tag: tag.into(), channels, tbin, samples, summary }, clock))
    }

    /// The frame of the loaded blocks, if there is one.
    pub fn into_frame(mut self, tags: Option<&[String]>, cx: &Context) -> Result<Option<Frame>> {
        let ident = self
            .ident
            .try_into()
            .map_err(|_| anyhow!("ident {} is not a 32-bit integer", self.ident))?;
        let mut frame = Frame { ident, ..Frame::default() };
        let present = self.tags().into_iter().map(String::from);
        for tag in present.filter(|tag| is_selected(tag, tags)).collect::<Vec<_>>() {
            let (block, [time, tick]) = self.block(&tag, cx)?;
            if frame.blocks.is_empty() {
                frame.time = time;
                frame.tick = tick;
            } else if (frame.time, frame.tick) != (time, tick) {
                cx.warn(format_args!(
                    "event {ident}: block {tag:?} has time {time} and tick {tick}; using the first \
                     block's, {} and {}",
                    frame.time, frame.tick
                ));
            }
            frame.blocks.push(block);
        }
        let masks = self.members.iter().filter(|(name, _)| name.kind == Kind::Chanmask);
        for label in masks.map(|(name, _)| name.tag.clone()).collect::<Vec<_>>() {
            let ranges = self.require(Kind::Chanmask, &label, |array| {
                let fits = matches!(array.shape(), [_, 3] | [0, ..]);
                ensure!(fits, "its shape is {:?}; expected (ranges, 3)", array.shape());
                Ok(integers(array, cx)?.as_chunks().0.to_vec())
            })?;
            frame.masks.insert(label, ranges);
        }
        Ok(Some(frame).filter(|frame| !frame.blocks.is_empty()))
    }
}
