use std::f64::consts::PI;

use wcflow_io::hdf5::{Strings, Value};

use crate::sandbox::{Sandbox, array, floats};

const DATES: [&str; 5] = ["20191220", "20200101", "20200113", "20200206", "20200218"];
/// The first pair is dropped, and with it the first date.
const PAIRS: [[usize; 2]; 6] = [[0, 1], [1, 2], [2, 3], [3, 1], [3, 4], [2, 4]];
const PIXELS: usize = 5 * 7;
const REFERENCE: usize = 7 + 2;
const FILES: [&str; 3] = ["timeseries.h5", "temporalCoherence.h5", "numInvIfgram.h5"];

fn words<'a>(more: &[&'a str]) -> Vec<&'a str> {
    crate::words("inversion.jsonnet", &[&["input=inputs/stack.h5", "output=out"], more].concat())
}

/// The true phase, or offset, of a pixel.
fn truth(date: usize, pixel: usize) -> f32 {
    (date * date * (pixel + 1)) as f32 / 8.0
}

/// A stack without noise or the datasets and attributes named `without`.
fn stack(sandbox: &Sandbox, without: &[&str], attributes: &[(&str, &str)]) {
    let raster = |value: &dyn Fn([usize; 2], usize) -> f32| {
        let values =
            PAIRS.iter().flat_map(|&pair| (0..PIXELS).map(move |pixel| value(pair, pixel)));
        array(&[6, 5, 7], &values.collect::<Vec<_>>())
    };
    let change = raster(&|[a, b], pixel| truth(b, pixel) - truth(a, pixel));
    let quality = raster(&|[a, b], pixel| 0.2 + ((a + 3 * b + pixel) % 7) as f32 / 10.0);
    let mut arrays = vec![
        ("dropIfgram", array(&[6], &[0u8, 1, 1, 1, 1, 1])),
        ("bperp", array(&[6], &PAIRS.map(|[a, b]| 10.0 * (b as f32 - a as f32)))),
        ("unwrapPhase", change.clone()),
        ("unwrapPhase_bridging", change.clone()),
        ("rangeOffset", change),
        ("coherence", quality.clone()),
        ("rangeOffsetStd", quality),
    ];
    arrays.retain(|(name, _)| !without.contains(name));
    let writer = sandbox.hdf5("inputs/stack.h5", &arrays);
    let dates = PAIRS.map(|pair| pair.map(|date| DATES[date]));
    writer.write_text("date", &[6, 2], dates.as_flattened(), Strings::Fixed).unwrap();
    let usual = [
        ("REF_Y", "1"),
        ("ALOOKS", "3"),
        ("RLOOKS", "4"),
        ("RANGE_PIXEL_SIZE", "8"),
        ("NO_DATA_VALUE", "0"),
    ];
    let texts = usual.iter().chain(attributes).map(|&(name, text)| (name, Value::from(text)));
    let numbers =
        [("REF_X", array(&[], &[2i64]).into()), ("WAVELENGTH", array(&[], &[4.0 * PI]).into())];
    let all: std::collections::BTreeMap<_, Value> = texts.chain(numbers).collect();
    for (name, value) in all.iter().filter(|(name, _)| !without.contains(name)) {
        writer.set_attribute("/", name, value).unwrap();
    }
    writer.finish().unwrap();
}

fn scene() -> Sandbox {
    let sandbox = Sandbox::new();
    stack(&sandbox, &[], &[]);
    sandbox
}

fn results(sandbox: &Sandbox) -> Vec<Vec<u8>> {
    FILES.iter().map(|name| sandbox.read(&format!("out/{name}"))).collect()
}

fn attribute(sandbox: &Sandbox, file: &str, name: &str) -> Option<Value> {
    sandbox.open(&format!("out/{file}")).attribute("/", name).unwrap()
}

#[test]
fn phase_and_offsets_give_the_true_series() {
    let sandbox = scene();
    for (option, file, scale) in [
        ("weight_func=var", FILES[0], -1.0),
        ("weight_func=fim", FILES[0], -1.0),
        ("weight_func=coh", FILES[0], -1.0),
        ("weight_func=no", FILES[0], -1.0),
        ("dataset=rangeOffset", "timeseriesRg.h5", -2.0),
    ] {
        sandbox.run(&words(&[option]));
        let file = format!("out/{file}");
        for (index, got) in floats(&sandbox.dataset(&file, "timeseries")).iter().enumerate() {
            let moved = |pixel| truth(1 + index / PIXELS, pixel) - truth(1, pixel);
            let want = scale * (moved(index % PIXELS) - moved(REFERENCE));
            assert!((got - want).abs() < 1e-4, "{option}: {got}, not {want}");
        }
        assert_eq!(floats(&sandbox.dataset(&file, "bperp")), [0.0, 10.0, 20.0, 30.0]);
        assert_eq!(sandbox.open(&file).dataset("date").unwrap().read_text().unwrap(), DATES[1..]);
    }
    assert_eq!(floats(&sandbox.dataset("out/numInvIfgram.h5", "mask")), [5.0; PIXELS]);
    assert_eq!(
        floats(&sandbox.dataset("out/temporalCoherence.h5", "temporalCoherence")),
        [1.0; PIXELS]
    );
}

#[test]
fn the_files_have_the_attributes_that_mintpy_compares() {
    let sandbox = scene();
    sandbox.run(&words(&["mask_threshold=0.00002", "calc_cov=yes", "cov_ref_date=20200206"]));
    let has = |file, name: &str, want: Option<&str>| {
        assert_eq!(attribute(&sandbox, file, name), want.map(Value::from), "{file}: {name}");
    };
    for (name, want) in [
        ("obsDatasetName", "unwrapPhase"),
        ("numIfgram", "5"),
        ("weightFunc", "var"),
        ("maskDataset", "None"),
        ("maskThreshold", "2e-05"),
        ("minRedundancy", "1.0"),
        ("minNormVelocity", "True"),
    ] {
        has(FILES[0], &format!("mintpy.networkInversion.{name}"), Some(want));
    }
    for (name, want) in
        [("REF_X", "2"), ("START_DATE", DATES[0]), ("REF_DATE", DATES[1]), ("WIDTH", "7")]
    {
        has(FILES[0], name, Some(want));
    }
    has(FILES[1], "REF_DATE", None);
    has(FILES[1], "NO_DATA_VALUE", Some("0"));
    has(FILES[2], "NO_DATA_VALUE", None);
    has(FILES[2], "FILE_TYPE", Some("mask"));
    has("timeseriesDecorCov.h5", "REF_DATE", Some(DATES[3]));
    assert_eq!(sandbox.dataset("out/timeseriesDecorCov.h5", "timeseries").shape(), [4, 4, 5, 7]);
}

#[test]
fn blocks_and_threads_change_no_byte() {
    let sandbox = scene();
    let outcome = |rows, threads| {
        let options = [rows, "mask_dataset=rangeOffsetStd", "mask_threshold=0.55"];
        sandbox.run(&[words(&options), vec!["-t", threads]].concat());
        results(&sandbox)
    };
    let whole = outcome("block_rows=9", "1");
    assert!(whole == outcome("block_rows=1", "3") && whole == outcome("block_rows=2", "2"));
    let counts = sandbox.dataset("out/numInvIfgram.h5", "mask");
    assert!(floats(&counts).iter().any(|&count| count > 0.0 && count < 5.0));
}

#[test]
fn a_template_is_read_however_it_was_saved_and_arguments_beat_it() {
    let sandbox = scene();
    let options = ["weight_func=fim", "mask_dataset=coherence", "mask_threshold=0.25"];
    let more = ["min_norm_velocity=no", "dataset=unwrapPhase_bridging"];
    sandbox.run(&words(&[&options[..], &more].concat()));
    let want = results(&sandbox);
    let plain = "mintpy.unwrapError.method = bridging\n@weightFunc = coh\n@maskThreshold = 0.9\n\
        @maskDataset = coherence # or = no\n@maskThreshold = 0.25\n% @maskThreshold = 0.8\n\
        @minNormVelocity = no\n@minRedundancy = auto\n@maskDataset =\nother = 1";
    let shouted = plain.lines().map(|line| {
        line.split_once('=')
            .map(|(key, value)| format!("{key}={}\n", value.to_uppercase()))
            .unwrap()
    });
    let crlf = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let tabs = plain.replace(' ', "\t");
    for text in [plain.into(), crlf, tabs, shouted.collect()] {
        sandbox.write("a.cfg", text.replace('@', "mintpy.networkInversion."));
        sandbox.run(&words(&["template=a.cfg", "weight_func=fim"]));
        assert!(results(&sandbox) == want, "{text:?}");
    }
    sandbox.write("a.cfg", "mintpy.networkInversion.weightfunc = no");
    let printed = sandbox.run(&words(&["template=a.cfg"])).stderr;
    assert!(printed.contains("weightfunc is ignored"), "{printed}");
}

#[test]
fn the_water_mask_and_the_quality_file_skip_pixels() {
    let sandbox = scene();
    let image =
        |zero: usize| array(&[5, 7], &Vec::from_iter((0..PIXELS).map(|k| f32::from(k != zero))));
    sandbox.hdf5("waterMask.h5", &[("mask", image(3))]).finish().unwrap();
    sandbox.hdf5("avgSpatialCoh.h5", &[("coherence", image(30))]).finish().unwrap();
    sandbox.write("a.cfg", "mintpy.networkInversion.waterMaskFile = auto");
    let skipped = |option, said: &str| {
        let printed = sandbox.run(&words(&[option])).stderr;
        assert!(printed.contains("avgSpatialCoh.h5") && printed.contains(said), "{printed}");
        let counts = sandbox.dataset("out/numInvIfgram.h5", "mask");
        (0..PIXELS).filter(|&pixel| floats(&counts)[pixel] == 0.0).collect::<Vec<_>>()
    };
    assert_eq!(skipped("template=a.cfg", "skipping"), [3, 30]);
    assert_eq!(skipped("water_mask=lost.h5", "lost.h5\" does not exist"), [30]);
    assert_eq!(skipped("mask_dataset=connectComponent", "no dataset \"connectComponent\""), [30]);
}

#[test]
fn bad_input_is_named_and_leaves_no_file() {
    let sandbox = scene();
    let refuses = |more: &[&str], parts: &[&str]| sandbox.refuses(&words(more), parts);
    sandbox.write("a.cfg", "mintpy.networkInversion.minRedundancy = two");
    sandbox.hdf5("water.h5", &[("waterMask", array(&[1, 1], &[1u8]))]).finish().unwrap();
    refuses(&["template=a.cfg"], &["a.cfg", "minRedundancy", "two"]);
    refuses(&["water_mask=water.h5"], &["water.h5", "[1, 1]", "[5, 7]"]);
    refuses(&["weight_func=vra"], &["weight_func", "vra"]);
    refuses(&["min_norm_velocity=maybe"], &["min_norm_velocity", "maybe"]);
    refuses(&["dataset=azimuthOffset"], &["stack.h5", "azimuthOffset"]);
    refuses(&["calc_cov=true"], &["cov_ref_date"]);
    refuses(&["calc_cov=true", "cov_ref_date=20191220"], &["20191220", "stack.h5"]);
    refuses(&["output=a.cfg"], &["a.cfg", "folder"]);
    for name in ["coherence", "bperp", "dropIfgram", "REF_X", "WAVELENGTH", "ALOOKS"] {
        stack(&sandbox, &[name], &[]);
        refuses(&[], &["stack.h5", name]);
    }
    for (name, value) in [("REF_Y", "5"), ("LENGTH", "6"), ("RLOOKS", "many")] {
        stack(&sandbox, &[], &[(name, value)]);
        refuses(&[], &["stack.h5", name, value]);
    }
    // Only what the run uses is asked for.
    stack(&sandbox, &["coherence", "ALOOKS", "REF_X"], &[]);
    sandbox.run(&words(&["weight_func=no", "skip_reference=true"]));
}
