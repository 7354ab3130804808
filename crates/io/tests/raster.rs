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
    let (swapped, interleave) = (cfg!(target_endian = "big"), Interleave::Bsq);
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
        ("description = {", "no closing brace"),
    ] {
        let error = Header::envi(&format!("{ENVI}{line}")).unwrap_err().to_string();
        assert!(error.contains(want), "{error}");
    }
}
