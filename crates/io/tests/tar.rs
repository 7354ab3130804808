//! Links in a tar that is read from start to end.

use std::fs::File;

use tar::EntryType;
use wcflow_core::prelude::*;
use wcflow_io::{TarEvent, TarReader, npy};

#[test]
fn a_link_gives_the_array_that_it_leads_to() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("in.tar.gz");
    let packer = flate2::write::GzEncoder::new(File::create(&path).unwrap(), Default::default());
    let mut tar = tar::Builder::new(packer);
    let link = |tar: &mut tar::Builder<_>, kind, name: &str, target: &str| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(0);
        tar.append_link(&mut header, name, target).unwrap();
    };
    let file = |tar: &mut tar::Builder<_>, name: &str, value: u8| {
        let bytes = [npy::header(DType::U8, &[1]), vec![value]].concat();
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, &bytes[..]).unwrap();
    };
    link(&mut tar, EntryType::Symlink, "d/forward", "../b");
    file(&mut tar, "a", 1);
    link(&mut tar, EntryType::Link, "d/hard", "a");
    file(&mut tar, "a", 2);
    file(&mut tar, "b", 3);
    link(&mut tar, EntryType::Symlink, "chain", "d/hard");
    tar.into_inner().unwrap().finish().unwrap();

    let mut values = Vec::new();
    Context::standalone(1, |cx| {
        let mut reader = TarReader::open(&path, cx).unwrap();
        while let TarEvent::Member(_, array) = reader.next(|_| true, cx).unwrap() {
            values.push(array.unwrap().bytes()[0]);
        }
    });
    assert_eq!(values, [3, 1, 1, 2, 3, 1]);
}
