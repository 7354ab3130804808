//! Rasters and their headers.

use std::fs;

use wcflow_core::prelude::*;
use wcflow_io::raster::{Header, Interleave, Raster};

const ENVI: &str = "ENVI\nsamples = 3\nlines = 2\nbands = 2\ndata type = 4\n";

#[test]
fn the_first_band_is_found_in_every_layout() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("range.off");
    for (interleave, values) in [
        ("bsq", [1, 2, 3, 4, 5, 6, 0, 0, 0, 0, 0, 0]),
        ("BIL", [1, 2, 3, 0, 0, 0, 4, 5, 6, 0, 0, 0]),
        ("bip", [1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]),
    ] {
        let bytes = values.map(|x: u8| f32::from(x).to_be_bytes());
        fs::write(&path, [b"12345", bytes.as_flattened()].concat()).unwrap();
        let header = format!("{ENVI}interleave={interleave}\nbyte order = 1\nheader offset = 5");
        fs::write(path.with_extension("hdr"), header).unwrap();
        let read = Context::standalone(2, |cx| Raster::open(&path, cx)?.read_lines(&[1, 0, 1], cx));
        assert_eq!(read.unwrap().as_slice::<f32>().unwrap(), [4., 5., 6., 1., 2., 3., 4., 5., 6.]);
    }
}

#[test]
fn both_headers_ignore_case_and_what_is_nested() {
    let envi =
        "ENVI\r\nSamples\t=\t3\r\nLINES=2\r\nData  Type = 5\r\nnote = { a,\r\nlines = 9 }\r\n";
    let property =
        |key, value| format!("<property name='{key}'><value> {value} </value></property>");
    let own = [property("width", "3"), property("LENGTH", "2"), property("data_type", "double")];
    let isce = format!(
        "<imageFile>{}<component>{}</component></imageFile>",
        own.concat(),
        property("WIDTH", "9")
    );
    let swapped = cfg!(target_endian = "big");
    let interleave = Interleave::Bsq;
    let want = Header {
        lines: 2,
        samples: 3,
        bands: 1,
        dtype: DType::F64,
        offset: 0,
        swapped,
        interleave,
    };
    assert_eq!((Header::envi(envi).unwrap(), Header::isce(&isce).unwrap()), (want, want));
}

#[test]
fn a_bad_header_names_the_key_and_the_value() {
    for (line, want) in [
        ("data type = 2", "key \"data type\" is \"2\""),
        ("samples = 0", "key \"samples\" is \"0\""),
        ("interleave = tiles", "key \"interleave\" is \"tiles\""),
        ("major frame offsets = {16, 0}", "key \"major frame offsets\" is \"{16, 0}\""),
        ("Minor_Frame_Offsets = {0,\n4}", "key \"minor frame offsets\" is \"{0, 4}\""),
        ("file compression = 1", "key \"file compression\" is \"1\""),
        ("data gain values = {0.5, 1}", "key \"data gain values\""),
        ("data offset values = {\n-3, 0}", "key \"data offset values\""),
        ("reflectance scale factor = 1e4", "key \"reflectance scale factor\""),
        ("file type = TIFF", "key \"file type\" is \"TIFF\""),
        ("description = {", "no closing brace"),
    ] {
        let error = Header::envi(&format!("{ENVI}{line}")).unwrap_err().to_string();
        assert!(error.contains(want), "{error}");
    }
}

#[test]
fn keys_that_change_nothing_are_accepted() {
    let more = "major frame offsets = {0, 0}\nfile compression = 0\ndata gain values = {\n1.0, 7}";
    assert_eq!(Header::envi(&format!("{ENVI}{more}")).unwrap(), Header::envi(ENVI).unwrap());
}

#[test]
fn an_isce_value_may_be_text_or_an_attribute() {
    let header = Header::isce(
        "<imageFile><property name='width'>3</property><property name='length' value='2'/>
        <property><name>data_type</name><value>FLOAT</value></property>
        <property name='byte_order'>b</property></imageFile>",
    );
    let same = "ENVI\nsamples = 3\nlines = 2\ndata type = 4\nbyte order = 1";
    assert_eq!(header.unwrap(), Header::envi(same).unwrap());
}

#[test]
fn the_size_must_be_what_the_header_says() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("range.off");
    fs::write(path.with_extension("hdr"), ENVI).unwrap();
    for (len, want) in [(47, "is cut short: 47 bytes"), (96, "is too long: 96 bytes")] {
        fs::write(&path, vec![0; len]).unwrap();
        let error = Context::standalone(1, |cx| Raster::open(&path, cx).err()).unwrap().to_string();
        assert!(error.contains(want), "{error}");
    }
}
