//! What can be read off the fused kernels' machine code, without a card.

use std::process::Command;

use wcflow_torch::fused::{Choice, Kernels, Variant, nvrtc};

/// The numbers in the compiler's log that stand before `unit`.
fn figures(log: &str, unit: &str) -> Vec<usize> {
    let before = log.match_indices(unit).map(|(at, _)| log[..at].split_whitespace().last());
    before.map(|word| word.unwrap().parse().unwrap()).collect()
}

/// None without NVIDIA's disassembler.
fn disassemble(cubin: &[u8]) -> Option<String> {
    let program = nvrtc::cuda_folder()?.parent()?.join("bin/nvdisasm");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, cubin).unwrap();
    let output = Command::new(program).arg(file.path()).output().ok()?;
    Some(String::from_utf8(output.stdout).unwrap())
}

fn check(variant: &Variant, architecture: u32) {
    let what = format!("{} for sm_{architecture}", variant.name);
    let nvrtc::Compiled { cubin, log } = nvrtc::compile(&variant.text, architecture).expect(&what);
    assert!(!log.contains("warning"), "{what}: {log}");
    let registers = figures(&log, " registers");
    assert!(!registers.is_empty(), "{what}: {log}");
    assert!(registers.iter().all(|&count| count <= variant.registers), "{what}: {log}");
    for unit in [" bytes stack frame", " bytes spill stores", " bytes spill loads"] {
        assert_eq!(figures(&log, unit), vec![0; registers.len()], "{what}: {log}");
    }
    for instruction in &variant.instructions {
        match disassemble(&cubin) {
            Some(code) => assert!(code.contains(instruction), "{what} has no {instruction}"),
            None if std::env::var_os("CI").is_some() => panic!("CI needs nvdisasm"),
            None => crate::harness::say_skipped(&format!("the code of {what}, without nvdisasm")),
        }
    }
}

fn check_all(architecture: u32) {
    let kernels = Kernels::new(Choice::Fused, None, None).unwrap();
    kernels.variants().iter().for_each(|variant| check(variant, architecture));
}

#[test]
fn every_variant_compiles_for_sm_80_without_a_spill() {
    check_all(80);
}

#[test]
fn every_variant_compiles_for_sm_90_without_a_spill() {
    check_all(90);
}
