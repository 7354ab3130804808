use wcflow::prelude::*;

use crate::sandbox::{Sandbox, array};

const LINES: usize = 300;
const SAMPLES: usize = 8;

fn words<'a>(more: &[&'a str]) -> Vec<&'a str> {
    let files = ["reference=a.h5", "secondary=a.h5", "range_offset=r.off", "azimuth_offset=a.off"];
    crate::words("insar-mask.jsonnet", &[&files[..], &["output=m.npz"], more].concat())
}

/// Two sub-swaths with a gap at sample 4. The exception bits are the line's number.
fn rslc(sandbox: &Sandbox, count: u8, table_lines: usize) {
    let axis = |len: usize| array(&[len], &(0..len).map(|k| k as f64).collect::<Vec<_>>());
    let table = |bounds: [i32; 2]| array(&[table_lines, 2], &bounds.repeat(table_lines));
    let bits: Vec<_> = (0..LINES * SAMPLES).map(|k| (k / SAMPLES) as u16).collect();
    let arrays = [
        ("zeroDopplerTime", axis(LINES)),
        ("zeroDopplerTimeSpacing", array(&[], &[1.0f64])),
        ("frequencyA/slantRange", axis(SAMPLES)),
        ("frequencyA/numberOfSubSwaths", array(&[], &[count])),
        ("frequencyA/validSamplesSubSwath1", table([0, 4])),
        ("frequencyA/validSamplesSubSwath2", table([5, 8])),
        ("frequencyA/inputDataExceptionMask", array(&[LINES, SAMPLES], &bits)),
    ];
    let arrays = arrays.map(|(name, array)| (format!("science/LSAR/RSLC/swaths/{name}"), array));
    sandbox.hdf5("a.h5", &arrays).finish().unwrap();
}

/// Every pixel moves a sample along; odd samples also move 200 lines down.
fn scene() -> Sandbox {
    let sandbox = Sandbox::new();
    rslc(&sandbox, 2, LINES);
    for (name, offsets) in [("r", [1.0f32, 1.0]), ("a", [0.0, 200.0])] {
        let pair = offsets.map(f32::to_le_bytes).concat();
        sandbox.write(&format!("{name}.off"), pair.repeat(LINES * SAMPLES / 2));
        let header = format!("ENVI\nsamples = {SAMPLES}\nlines = {LINES}\ndata type = 4\n");
        sandbox.write(&format!("{name}.hdr"), header);
    }
    sandbox
}

fn expected(lines: &[usize], samples: &[usize]) -> Array {
    let digit = |sample: usize| [1, 1, 1, 1, 0, 2, 2, 2][sample];
    let pixel = |line: usize, sample: usize| {
        let y = line + 200 * (sample % 2);
        let x = sample + 1;
        let other = if y < LINES && x < SAMPLES { digit(x) + ((y % 256) << 8) } else { 0 };
        (10 * digit(sample) + other + ((line % 256) << 16)) as u32
    };
    let pixels = lines.iter().flat_map(|&y| samples.iter().map(move |&x| pixel(y, x)));
    array(&[lines.len(), samples.len()], &pixels.collect::<Vec<_>>())
}

#[test]
fn any_blocks_and_threads_give_the_mask_in_either_format() {
    let sandbox = scene();
    let want = expected(&Vec::from_iter(0..LINES), &Vec::from_iter(0..SAMPLES));
    for (rows, threads) in [("block_rows=1", "3"), ("block_rows=77", "1"), ("frequency=a", "2")] {
        sandbox.run(&[words(&[rows]), vec!["-t", threads]].concat());
        assert_eq!(sandbox.load("m.npz")["mask"], want);
        sandbox.run(&words(&[rows, "output=m.h5"]));
        assert_eq!(sandbox.dataset("m.h5", "mask"), want);
    }
}

#[test]
fn looks_and_indices_choose_the_pixels() {
    let sandbox = scene();
    sandbox.run(&words(&["azimuth_indices=[290, 3, 3]", "range_looks=3"]));
    assert_eq!(sandbox.load("m.npz")["mask"], expected(&[290, 3, 3], &[1, 4]));
    // The centres are ties, which rounding error decides.
    sandbox.run(&words(&["azimuth_looks=100", "range_indices=7,0"]));
    let got = &sandbox.load("m.npz")["mask"];
    let lines: Vec<_> =
        got.as_slice::<u32>().unwrap().iter().step_by(2).map(|m| (m >> 16) as usize).collect();
    assert!(
        lines.iter().zip([49, 149, 249]).all(|(&y, low)| y == low || y == low + 1),
        "{lines:?}"
    );
    assert_eq!(*got, expected(&lines, &[7, 0]));
}

#[test]
fn bad_input_is_named_and_leaves_no_file() {
    let sandbox = scene();
    let refuses = |more: &[&str], parts: &[&str]| sandbox.refuses(&words(more), parts);
    refuses(&["frequency=B"], &["a.h5", "frequencyB"]);
    refuses(&["secondary=r.hdr"], &["r.hdr", "HDF5"]);
    refuses(&["range_offset=r.hdr"], &["r.hdr", "name the data file"]);
    refuses(&["range_looks=9"], &["range_looks", "9", "a.h5"]);
    refuses(&["range_looks=0"], &["range_looks", "0"]);
    refuses(&["range_looks=2", "range_indices=1"], &["range_looks", "range_indices"]);
    refuses(&["azimuth_indices=[]"], &["azimuth_indices", "empty"]);
    refuses(&["output=m.tif"], &["m.tif", ".npz"]);
    sandbox.write("r.off.hdr", "ENVI\nsamples = 8\nlines = 299\ndata type = 4");
    refuses(&[], &["r.off", "too long", "9600", "9568"]);
    sandbox.write("r.off", [0; 9568]);
    refuses(&[], &["r.off", "299 lines", "a.h5"]);
    sandbox.write("a.off", [0; 9599]);
    refuses(&[], &["a.off", "cut short", "9600"]);
    rslc(&sandbox, 10, LINES);
    refuses(&[], &["a.h5", "numberOfSubSwaths", "10"]);
    rslc(&sandbox, 2, LINES - 1);
    refuses(&[], &["a.h5", "validSamplesSubSwath1", "[299, 2]"]);
}
