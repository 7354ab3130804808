//! Fuzzes the parser that the variable `PARSER` names.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};
use wcflow_config::Setting;
use wcflow_core::prelude::*;
use wcflow_core::{Buffer, Description, Device, SingleNode, Plan};
use wcflow_io::{npy, raster, text};

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    wcflow_array::register(&mut registry);
    wcflow_insar::register(&mut registry);
    wcflow_io::register(&mut registry);
    wcflow_tpc::register(&mut registry);
    wcflow_ultrasound::register(&mut registry);
    registry
});

fn saved(name: &str, bytes: &[u8]) -> Result<PathBuf> {
    static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    let path = FOLDER.path().join(name);
    std::fs::write(&path, bytes)?;
    Ok(path)
}

fn drain(kind: &str, keys: Value) -> Result<()> {
    let mut source = SingleNode::open(&REGISTRY, kind, serde_json::from_value(keys)?, Device::Cpu, 1)?;
    while !source.call(Vec::new())?.is_empty() {}
    Ok(())
}

fn parse(parser: &str, bytes: &[u8], cx: &Context) -> Result<()> {
    let text = text::decode(bytes.into());
    match parser {
        "npy" => {
            drop(npy::decode_strings(bytes));
            let mut buffer = Buffer::new(bytes.len())?;
            buffer.copy_from_slice(bytes);
            npy::decode(buffer, cx).map(drop)
        }
        "zip" | "tar" => {
            let inname = saved(&format!("in.{parser}"), bytes)?;
            drop(drain("DepoSource", json!({"inname": inname})));
            drain("FrameSource", json!({"inname": inname, "all_tags": true}))
        }
        "mat" | "acquisition" => {
            let filename = saved("in.mat", bytes)?;
            drop(wcflow_ultrasound::acquisition::summary(&filename, cx));
            drain("AcquisitionSource", json!({"filename": filename}))
        }
        "bzip2" => text::unpack(bytes.into(), cx).map(drop),
        "raster" => raster::Header::envi(&text).and(raster::Header::isce(&text)).map(drop),
        "template" => {
            drain("IfgramStackSource", json!({"input": "", "template": saved("t", bytes)?}))
        }
        "report" => {
            let report = wcflow_report::parse(&text, |_| None)?;
            drop((wcflow_report::full_table(&report), wcflow_report::html(&report, "")));
            drop((wcflow_report::trace(&report), wcflow_report::compare(&report, &report)));
            wcflow_report::csv(&report).map(drop)
        }
        // A line for `--set`, and then the configuration.
        "graph" => {
            let (setting, graph) = text.split_once('\n').unwrap_or(("", &text));
            let mut description = Description::from_json(serde_json::from_str(graph)?)?;
            drop(setting.parse().and_then(|set: Setting| set.apply(&mut description, &REGISTRY)));
            let plan = Plan::new(description, &[], &Default::default(), &REGISTRY);
            plan.into_graph(false).map(|mut graph| graph.fuse())
        }
        other => panic!("PARSER is {other:?}"),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("PARSER"));
    drop(Context::standalone(1, |cx| parse(&PARSER, bytes, cx)));
});
