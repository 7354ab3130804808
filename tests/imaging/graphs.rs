//! The built-in graphs, through the command.

use std::f64::consts::TAU;

use serde_json::json;
use wcflow_core::c64;
use wcflow_core::prelude::*;
use wcflow_io::{ArchiveWriter, ArrayFile, Container, npy};

use crate::random::*;
use crate::sandbox::Sandbox;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn save_das(sandbox: &Sandbox) {
    let five_away = table(&[1, 3], |i| [3.0, 0.0, 4.0][i]);
    sandbox.save(
        "in.npz",
        &[
            ("x", table(&[1, 1, 10], |i| (i * i) as f64)),
            ("srcpos", table(&[1, 3], |_| 0.0)),
            ("dstpos", five_away),
            ("offsets", table(&[1, 1], |_| 1.5)),
            ("weights", table(&[1, 1], |_| 2.0)),
        ],
    );
}

#[test]
fn das_takes_its_options_as_strings_and_needs_no_optional_array() {
    let sandbox = Sandbox::new();
    let run = "das.jsonnet -A input=in.npz -A output=out.npz";
    save_das(&sandbox);
    sandbox.run(&words(&format!("{run} -A alpha=-1e1 -A algorithm=2 -A channels_trailing=true")));
    assert_eq!(reals(&sandbox.load("out.npz")["image"]), [-10.0 * (36.0 + 49.0)]);
    sandbox
        .refuses(&words(&format!("{run} -A algorithm=3")), &["DAS", "algorithm", "is 3", "ALG4"]);
    sandbox.refuses(&words(&format!("{run} -A alpha=big")), &["alpha", "big", "[re, im]"]);
    sandbox.refuses(&words(&format!("{run} -A beta=1")), &["beta", "out"]);
}

#[test]
fn plane_wave_focuses_a_moving_scatterer_and_filters_out_a_still_one() {
    let sandbox = Sandbox::new();
    let angles = [-0.1f64, 0.1];
    let rf = table(&[4, 32, 2, 400], |i| {
        let frame = i / 25600;
        let element = (i / 800 % 32) as f64 - 15.5;
        let (sin, cos) = angles[i / 400 % 2].sin_cos();
        let echo = |x: f64, z: f64| {
            let path = x * sin + z * cos + sin.abs() * 15.5 * 3e-4 + (x - element * 3e-4).hypot(z);
            let late = 1e-6 + (i % 400) as f64 / 20e6 - path / 1540.0;
            (TAU * 5e6 * late).cos() * (-(late / 3e-7).powi(2)).exp()
        };
        3000.0 * echo(-1e-3, 8e-3) + [100.0, -100.0][frame % 2] * echo(1e-3, 11e-3)
    });
    sandbox.save("rf.npz", &[("rf", cast(rf, DType::I16))]);
    let run = "plane-wave.jsonnet -A input=rf.npz -A output=out.npz -A fs=20e6 -A fc=5e6 -A pitch=3e-4 -A t0=1e-6 -A x=[-2e-3,2e-3,21] -A z=[0.007,0.012,26]";
    let brightest = |options: &str| {
        sandbox.run(&words(&format!("{run} -A angles=[-0.1,0.1] {options}")));
        let image = reals(&sandbox.load("out.npz")["image"]);
        let at = (0..21 * 26).max_by(|&a, &b| image[a].total_cmp(&image[b])).unwrap();
        ([at / 21, at % 21], image.len(), image[at])
    };
    let (place, len, level) = brightest("-A f_number=1");
    assert!(place == [5, 5] && len == 4 * 21 * 26 && level.abs() < 0.01, "{place:?} {len} {level}");
    let (place, len, _) = brightest("-A clutter=1 -A mode=power");
    assert_eq!((place, len), ([20, 15], 21 * 26));
    sandbox.refuses(&words(run), &["angles", "expected 2"]);
}

/// A mode on 4 by 3 cells of area 1, mirrored about x = 0, as tidy3d writes it.
fn save_tidy3d(sandbox: &Sandbox, name: &str, size: [f64; 3]) {
    let file = hdf5_metno::File::create(sandbox.path(name)).unwrap();
    let description = json!({
        "Ex": "A", "Ey": "A", "Hx": "A", "Hy": "A", "symmetry": [-1, 0, 0], "symmetry_center": [0, 0, 0],
        "monitor": {"center": [0, 0, 0], "size": ["Infinity", size[1], size[2]], "colocate": true},
        "grid_expanded": {"boundaries": {"x": [-2, -1, 0, 1, 2], "y": [0, 1, 2, 3], "z": [0, 0]}},
        "grid_primal_correction": 0.5, "grid_dual_correction": 1,
    });
    let text: hdf5_metno::types::VarLenUnicode = description.to_string().parse().unwrap();
    file.new_dataset::<hdf5_metno::types::VarLenUnicode>()
        .create("JSON_STRING")
        .unwrap()
        .write_scalar(&text)
        .unwrap();
    for (name, value) in [("Ex", 1.0), ("Ey", 0.0), ("Hx", 0.0), ("Hy", 3.0)] {
        let group = file.create_group(name).unwrap();
        let axes = [
            ("x", &[0.0, 1.0, 2.0][..]),
            ("y", &[0.0, 1.0, 2.0]),
            ("z", &[0.0]),
            ("f", &[2e14]),
            ("mode_index", &[4.0]),
        ];
        for (axis, values) in axes {
            group
                .new_dataset::<f64>()
                .shape(values.len())
                .create(axis)
                .unwrap()
                .write_raw(values)
                .unwrap();
        }
        let values = group
            .new_dataset::<f64>()
            .shape([3, 3, 1, 1, 1])
            .create("__xarray_dataarray_variable__");
        values.unwrap().write_raw(&[value; 9]).unwrap();
    }
}

#[test]
fn overlap_unfolds_and_corrects_a_tidy3d_file_and_names_its_axes() {
    let sandbox = Sandbox::new();
    save_tidy3d(&sandbox, "mode.hdf5", [9.0, 9.0, 0.0]);
    sandbox.run(&words("overlap.jsonnet -A left=mode.hdf5 -A output=out.npz -A conjugate=false"));
    Context::standalone(1, |cx| {
        let file = ArrayFile::open(&sandbox.path("out.npz"), cx).unwrap();
        assert_eq!(file.read_strings("dims", cx).unwrap(), ["f", "mode_index_0", "mode_index_1"]);
        assert_eq!(file.read("mode_index_1", cx).unwrap().as_slice::<i64>().unwrap(), [4]);
        // Half of E·H over the 3 by 2 area between the nodes.
        assert_close(
            &file.read("overlap", cx).unwrap(),
            &[c64::from(0.5 * 0.5 * 3.0 * 6.0)],
            false,
            "",
        );
    });

    let refuses = |left: &str, parts: &[&str]| {
        sandbox.refuses(
            &words(&format!("overlap.jsonnet -A left={left} -A right=mode.hdf5 -A output=o.npz")),
            parts,
        )
    };
    save_tidy3d(&sandbox, "box.hdf5", [9.0; 3]);
    refuses("box.hdf5", &["box.hdf5", "expected a plane"]);
    sandbox.write("cut.hdf5", &sandbox.read("mode.hdf5")[..2000]);
    refuses("cut.hdf5", &["cut.hdf5"]);
    let mut set = Random::new(1).fields(DType::C32, 2, [4, 3], false);
    set.grid[1].reverse();
    set.save(&sandbox.path("back.npz"), [0, 1, 2, 3]);
    refuses("back.npz", &["back.npz", "y has", "increase"]);
    set.grid[1].truncate(1);
    set.save(&sandbox.path("short.npz"), [0, 1, 2, 3]);
    refuses("short.npz", &["short.npz", "Ex has shape", "expected 1 along y"]);
}

#[test]
fn overlap_pairs_sweep_axes_by_name_and_frequencies_by_value() {
    let sandbox = Sandbox::new();
    // On a unit square, Ex and Hy alone give half their product.
    let save = |name: &str, dims: &[&str], shape: &[usize], f: &[f64]| {
        let path = sandbox.path(name);
        let shape = [shape, &[2, 2]].concat();
        let file = std::fs::File::create(&path).unwrap();
        let mut writer = ArchiveWriter::new(Container::Zip, file, &path, 0).unwrap();
        let field = table(&shape, |i| (1 + i / 4) as f64);
        let zero = table(&shape, |_| 0.0);
        let axis = table(&[2], |i| i as f64);
        let f = table(&[f.len()], |i| f[i]);
        let dims = Vec::from_iter(dims.iter().chain(&["x", "y"]).map(|dim| dim.to_string()));
        Context::standalone(1, |cx| {
            for (name, array) in [
                ("Ex", &field),
                ("Hy", &field),
                ("Ey", &zero),
                ("Hx", &zero),
                ("x", &axis),
                ("y", &axis),
                ("f", &f),
            ] {
                writer.add_array(name, array, cx).unwrap();
            }
            writer.add("dims.npy", &[], &npy::encode_strings(&dims), cx).unwrap();
        });
        writer.finish().unwrap();
    };
    let run = words("overlap.jsonnet -A left=a.npz -A right=b.npz -A output=out.npz");
    save("a.npz", &["f", "gap"], &[1, 2], &[7.0]);
    save("b.npz", &["width", "gap", "f"], &[2, 2, 2], &[5.0, 7.0]);
    sandbox.run(&run);
    Context::standalone(1, |cx| {
        let file = ArrayFile::open(&sandbox.path("out.npz"), cx).unwrap();
        assert_eq!(file.read_strings("dims", cx).unwrap(), ["gap", "width", "f"]);
        assert_close(
            &file.read("overlap", cx).unwrap(),
            &[1.0, 3.0, 4.0, 8.0].map(c64::from),
            false,
            "",
        );
    });
    save("b.npz", &["gap", "f"], &[3, 1], &[7.0]);
    sandbox.refuses(&run, &["gap", "a.npz", "b.npz", "broadcast"]);
    save("b.npz", &["f"], &[1], &[5.0]);
    sandbox.refuses(&run, &["no common frequency", "7e0", "5e0"]);
}

#[test]
fn one_geometry_serves_a_stream_of_frames_unless_told_otherwise() {
    let constant = |keys| {
        Vec::from_iter(
            wcflow::registry().ports("DAS", &keys).unwrap().inputs.iter().map(|port| port.constant),
        )
    };
    assert_eq!(
        constant(json!({"extra": ["out", "srcdir"]})),
        [false, true, true, true, true, false, true]
    );
    assert_eq!(constant(json!({"constant_geometry": false})), [false; 5]);
}
