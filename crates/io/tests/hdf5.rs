//! HDF5 files, written and read back.

use std::path::Path;

use hdf5_metno::filters::Filter;
use rand::{RngExt, SeedableRng};
use wcflow_core::prelude::*;
use wcflow_io::hdf5::{File, Strings, Value, Writer};

fn with_file(test: impl FnOnce(&Path, &Context)) {
    let folder = tempfile::tempdir().unwrap();
    Context::standalone(2, |cx| test(&folder.path().join("a.h5"), cx));
}

#[test]
fn every_type_survives_as_a_dataset_and_as_an_attribute() {
    with_file(|path, cx| {
        let writer = Writer::new(path, path).unwrap();
        let mut written = Vec::new();
        for &dtype in DType::ALL {
            for shape in [&[][..], &[3], &[0, 2], &[2, 1, 4]] {
                let mut array = Array::zeros(dtype, shape).unwrap();
                array.bytes_mut().unwrap().iter_mut().step_by(3).for_each(|byte| *byte = 1);
                let name = format!("deep/{dtype}/{}", shape.len());
                writer.write(&name, &array).unwrap();
                writer.set_attribute(&name, "copy", &array.clone().into()).unwrap();
                written.push((name, array));
            }
        }
        writer.finish().unwrap();
        let file = File::open(path, cx).unwrap();
        for (name, array) in written {
            assert_eq!(file.dataset(&name).unwrap().read(cx).unwrap(), array, "{name}");
            assert_eq!(file.attribute(&name, "copy").unwrap(), Some(array.into()), "{name}");
        }
    });
}

#[test]
fn both_kinds_of_string_survive() {
    with_file(|path, cx| {
        let writer = Writer::new(path, path).unwrap();
        let texts = ["20200101", "", "né", "x"];
        writer.write_text("fixed", &[2, 2], &texts, Strings::Fixed).unwrap();
        writer.write_text("variable", &[4], &texts, Strings::Variable).unwrap();
        let attributes = [("a".into(), "né".into()), ("b".into(), Value::Texts(vec!["".into()]))];
        let attributes: Vec<(String, Value)> = attributes.into();
        writer.group("g/h").unwrap();
        attributes.iter().for_each(|(k, v)| writer.set_attribute("g/h", k, v).unwrap());
        writer.finish().unwrap();
        let file = File::open(path, cx).unwrap();
        for name in ["fixed", "variable"] {
            assert_eq!(file.dataset(name).unwrap().read_text().unwrap(), texts);
        }
        assert_eq!(file.attributes("g/h").unwrap(), attributes);
        assert_eq!(file.attribute("/", "a").unwrap(), None);
    });
}

#[test]
fn any_box_of_any_layout_is_read() {
    let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(4);
    let shape = [5, 23, 700];
    // The noisy half does not compress, so that its chunks skip the filter.
    let value = |n| if n < 40_000 { n / 50 } else { rng.random() };
    let values: Vec<i32> = (0..5 * 23 * 700).map(value).collect();
    let deflate = Filter::Deflate(1);
    let shuffle = Filter::Shuffle;
    let filters = [None, Some(vec![]), Some(vec![shuffle, deflate]), Some(vec![Filter::LZF])];
    // A row of the larger chunks is read in two strips.
    let chunks = [[2, 9, 300], [150, 4, 100]];
    for (filters, chunk) in filters.iter().flat_map(|own| chunks.map(|chunk| (own, chunk))) {
        with_file(|path, cx| {
            let file = hdf5_metno::File::create(path).unwrap();
            let builder = match filters {
                None => file.new_dataset::<i32>().shape(shape),
                Some(filters) => {
                    let growing = file.new_dataset::<i32>().chunk(chunk).set_filters(filters);
                    growing.shape((shape[0].., shape[1], shape[2]))
                }
            };
            builder.create("x").unwrap().write_raw(&values[..]).unwrap();
            drop((builder, file));
            let dataset = File::open(path, cx).unwrap().dataset("x").unwrap();
            for _ in 0..40 {
                let slab = shape.map(|len| {
                    let start = rng.random_range(0..len) * rng.random_range(0..2);
                    start..len.min(rng.random_range(start..2 * len))
                });
                let mut want = Array::from_slice(&shape, &values).unwrap();
                for (axis, range) in slab.iter().enumerate() {
                    want = want.slice(axis, range.clone(), cx).unwrap();
                }
                assert_eq!(dataset.read_slab(&slab, cx).unwrap(), want, "{filters:?} {slab:?}");
            }
        });
    }
}

#[test]
fn chunks_never_written_hold_the_fill_value() {
    with_file(|path, cx| {
        let file = hdf5_metno::File::create(path).unwrap();
        file.new_dataset::<u8>().chunk(2).fill_value(7u8).shape(3).create("x").unwrap();
        drop(file);
        let read = File::open(path, cx).unwrap().dataset("x").unwrap().read(cx).unwrap();
        assert_eq!(read.bytes(), [7; 3]);
    });
}

#[test]
fn blocks_land_in_their_places() {
    with_file(|path, cx| {
        let writer = Writer::new(path, path).unwrap();
        let reserved = writer.reserve("x", DType::U8, &[2, 3, 2]).unwrap();
        let block = Array::from_slice(&[2, 1, 2], &[1u8, 2, 3, 4]).unwrap();
        reserved.write(&[0, 1, 0], &block).unwrap();
        assert!(reserved.write(&[0, 3, 0], &block).is_err());
        writer.set_attribute("/", "late", &"text".into()).unwrap();
        writer.finish().unwrap();
        let read = File::open(path, cx).unwrap().dataset("x").unwrap().read(cx).unwrap();
        assert_eq!(read.bytes(), [0, 0, 1, 2, 0, 0, 0, 0, 3, 4, 0, 0]);
    });
}

#[test]
fn errors_name_the_file_and_the_dataset() {
    with_file(|path, cx| {
        std::fs::write(path, "not HDF5").unwrap();
        let error = File::open(path, cx).err().unwrap();
        assert!(error.to_string().contains("a.h5\" as HDF5"), "{error}");
        let writer = Writer::new(path, path).unwrap();
        writer.write_text("phase", &[], &["x"], Strings::Fixed).unwrap();
        writer.finish().unwrap();
        let file = File::open(path, cx).unwrap();
        let error = file.dataset("phases").err().unwrap().to_string();
        assert!(error.contains("a.h5\" has no dataset \"phases\""), "{error}");
        let error = file.dataset("phase").unwrap().read(cx).unwrap_err().to_string();
        assert!(error.contains("a.h5\": dataset \"phase\" holds text"), "{error}");
    });
}
