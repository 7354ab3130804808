//! Says what a frame file holds, without decoding it.

use std::collections::BTreeSet;
use std::path::Path;

use wcflow_core::prelude::*;
use wcflow_io::{Container, TarEvent, TarReader, ZipReader};

use super::events::{Events, Name};

/// The tags of all blocks. That of the untagged is empty.
pub(crate) fn tags(path: &Path, cx: &Context) -> Result<BTreeSet<String>> {
    let mut events = Events::<()>::new();
    let mut add = |member: &str| {
        if let Some(name) = Name::parse(member) {
            events.add(name, None);
        }
    };
    match Container::of(path)? {
        Container::Zip => ZipReader::open(path, cx)?.names().for_each(add),
        Container::Tar(_) => {
            let mut tar = TarReader::open(path, cx)?;
            while let TarEvent::Member(member, _) = tar.next(|_| false, cx)? {
                add(&member);
            }
        }
    }
    let tags = events.queue.iter().flat_map(|event| event.tags());
    Ok(tags.map(|tag| if tag == "*" { "" } else { tag }.to_string()).collect())
}
