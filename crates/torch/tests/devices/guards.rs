//! The emulator and the self-check, on kernels with planted faults.

use std::path::Path;

use serde_json::json;
use wcflow_core::prelude::*;
use wcflow_core::{Backend, Report};
use wcflow_torch::Torch;
use wcflow_torch::fused::{Choice, Kernels, export};

use crate::compare::Dice;
use crate::harness::{Trial, backend, device, registry_of, target, warnings};

fn rebaseliner() -> Trial {
    Trial::new("Rebaseliner", json!({}), vec![Dice::new(0).array(&[DType::F32], &[4, 900], 0.6)])
}

/// A folder of the kernels, with one text of one file replaced.
fn planted(file: &str, right: &str, wrong: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    export(folder.path()).unwrap();
    let path = folder.path().join(file);
    let text = std::fs::read_to_string(&path).unwrap();
    assert!(text.contains(right), "{file} has no {right:?}");
    std::fs::write(path, text.replacen(right, wrong, 1)).unwrap();
    folder
}

/// As a new process would. The folder is the cache too.
fn run(folder: &Path, choice: Choice, device: &str) -> Result<(Vec<Array>, Report)> {
    let kernels = Kernels::new(choice, Some(folder), Some(folder.into()))?;
    let session = wcflow::session_with(registry_of(Torch::new().with_kernels(kernels)));
    rebaseliner().run_with(&session, device)
}

fn assert_emulator_says(want: &str, folder: tempfile::TempDir) {
    let error = format!("{:#}", run(folder.path(), Choice::Fused, "torch-cpu").unwrap_err());
    assert!(error.starts_with("Rebaseliner: the fused kernel rebaseliner-f32 has"), "{error}");
    assert!(error.contains(want), "{error}");
}

#[test]
fn every_variant_passes_its_self_check() {
    let checks = backend(Choice::Fused).check_kernels(target()).unwrap();
    let failed: Vec<_> =
        checks.iter().filter_map(|c| Some((&c.name, c.outcome.as_ref().err()?))).collect();
    assert!(!checks.is_empty() && failed.is_empty(), "{failed:#?}");
}

#[test]
fn the_emulator_catches_a_missing_barrier() {
    let barrier = "    __syncthreads();\n    if (warp_index() == 0) index_forwards();";
    let folder = planted("lines.h", barrier, "if (warp_index() == 0) index_forwards();");
    assert_emulator_says("as if a barrier were missing", folder);
}

#[test]
fn the_emulator_catches_an_overrun_of_an_input_and_of_a_shared_array() {
    for wrong in ["line[i] = x[i + 1];", "line[i + 1] = x[i];"] {
        let folder = planted("rebaseliner.cu", "line[i] = x[i];", wrong);
        assert_emulator_says("an overrun: element 1201 of 1201", folder);
    }
}

#[test]
fn the_emulator_catches_a_ballot_that_some_lanes_skip() {
    assert_emulator_says("a deadlock", planted("lines.h", "i < 32 * words;", "i < len;"));
}

#[test]
fn a_struct_that_differs_from_its_twin_does_not_compile() {
    let folder = planted("rebaseliner.cu", "  int len;", "  i64 len;");
    assert_emulator_says("the size of Rebaseline", folder);
}

#[test]
fn a_wrong_kernel_trips_its_self_check_and_the_run_is_still_right() {
    let (want, _) = rebaseliner().run("cpu").unwrap();
    let said = |text: &str| warnings().matches(text).count();
    let kernel = |report: &Report| report.nodes[1].kernel.clone().unwrap();

    let sound = planted("rebaseliner.cu", "KERNEL", "KERNEL");
    let (got, report) = run(sound.path(), Choice::Auto, &device()).unwrap();
    assert!(got == want && kernel(&report) == "fused" && said("rebaseliner-f32") == 0);

    let wrong = planted("rebaseliner.cu", "(Real)(i - first)", "(Real)(i - last)");
    for runs in 1..=2 {
        let (got, report) = run(wrong.path(), Choice::Auto, &device()).unwrap();
        assert!(got == want && kernel(&report) == "chain");
        assert_eq!((said("where the chain gives"), said("Using its chain")), (runs, runs));
        // The second run has the verdict from the cache.
        assert_eq!(said("tries it again"), runs - 1);
    }
    let error = format!("{:#}", run(wrong.path(), Choice::Fused, &device()).unwrap_err());
    assert!(error.contains("allows no fall-back"), "{error}");
}

#[test]
fn a_line_too_long_for_shared_memory_takes_the_chain() {
    let kernels = |len| {
        let input = Dice::new(0).array(&[DType::F32], &[1, len], 0.6);
        let runs = Trial::new("Rebaseliner", json!({}), vec![input]).run_each_way();
        Vec::from_iter(runs.into_iter().map(|run| run.unwrap().1.nodes[1].kernel.clone().unwrap()))
    };
    assert_eq!(kernels(6000), ["chain", "fused"]);
    assert_eq!(kernels(100_000), ["chain", "chain"]);
}
