//! Frames, detectors, and Wire-Cell's signal processing for liquid-argon time projection chambers.
//!
//! Units are Wire-Cell's: ns, mm, the positron's charge, and megavolts.

#[doc(hidden)]
pub mod cache;
pub mod cell_views;
mod conditioning;
pub mod convolve;
pub mod frame;
pub mod geometry;
mod noise_filter;
mod production;
pub mod quality;
pub mod rebaseliner;
pub mod response;
pub mod roi;
#[doc(hidden)]
pub mod tag_choice;
mod training;
#[doc(hidden)]
pub mod usual;
#[doc(hidden)]
pub mod views;

use std::path::{Path, PathBuf};

use wcflow_core::prelude::*;

/// The CUDA source of this crate's kernels, by name, for `wcflow-torch` to compile.
#[doc(hidden)]
pub const CUDA_SOURCES: &[(&str, &str)] = &[
    ("baseline.h", include_str!("roi/baseline.h")),
    ("cell_views.cu", include_str!("cell_views.cu")),
    ("convolve.cu", include_str!("convolve.cu")),
    ("rebaseliner.cu", include_str!("rebaseliner.cu")),
    ("baseline.cu", include_str!("roi/baseline.cu")),
    ("finder.cu", include_str!("roi/finder.cu")),
    ("refiner.cu", include_str!("roi/refiner.cu")),
    ("search.h", include_str!("roi/search.h")),
];

/// Registers this crate's nodes and components.
pub fn register(registry: &mut Registry) {
    registry.source::<frame::FrameSource>("FrameSource").alias("FrameFileSource");
    registry.sink::<frame::FrameSink>("FrameSink").alias("FrameFileSink").shardable(true);
    registry.map::<frame::FrameToTdm>("FrameToTdm").alias("SPNGFrameToTdm");
    registry.map::<frame::TdmToFrame>("TdmToFrame").alias("SPNGTdmToFrame");
    registry.node::<frame::Hdf5FrameTap>("HDF5FrameTap").ports("frame -> frame").shardable(true);
    registry.sink::<frame::DumpFrames>("DumpFrames").shardable(true);
    registry.map::<frame::FillMasked>("FillMasked");
    registry.map::<frame::RemoveCoherent>("RemoveCoherent");
    registry.node::<frame::SplitAnodes>("SplitAnodes").ports("frame -> frame, ...").shardable(true);
    registry.join::<frame::MergeFrames>("MergeFrames");
    conditioning::register(registry);

    registry.component::<geometry::WireSchemaFile>("WireSchemaFile").reusable();
    registry.component::<geometry::AnodePlane>("AnodePlane").reusable();
    registry.component::<geometry::MegaAnodePlane>("MegaAnodePlane").reusable();
    registry.component::<response::FieldResponse>("FieldResponse").reusable();
    registry.component::<response::ColdElecResponse>("ColdElecResponse").reusable();
    registry
        .component::<response::FilterKernel>("FilterKernel")
        .alias("SPNGFilterKernel")
        .reusable();
    registry
        .component::<response::ResponseKernel>("ResponseKernel")
        .alias("SPNGResponseKernel")
        .reusable();
    registry.component::<response::DeconKernel>("DeconKernel").alias("SPNGDeconKernel").reusable();
    registry.component::<response::KernelByPlane>("KernelByPlane").reusable();
    registry.component::<response::HfFilter>("HfFilter").reusable();
    registry.component::<response::LfFilter>("LfFilter").reusable();
    registry.component::<response::DriftDelay>("DriftDelay").reusable();

    registry.map::<convolve::KernelConvolve>("KernelConvolve").alias("SPNGKernelConvolve");
    registry.map::<cell_views::CellViews>("CellViews").alias("SPNGCellViews");
    registry.map::<rebaseliner::Rebaseliner>("Rebaseliner").alias("SPNGRebaseliner");
    registry.map::<roi::RoiFinder>("RoiFinder");
    registry.join::<roi::RoiBaseline>("RoiBaseline");
    registry.join::<roi::RoiRefiner>("RoiRefiner");
    registry.map::<roi::ChannelNoise>("ChannelNoise");
    frame::plumbing::register(registry);
    noise_filter::register(registry);
    production::register(registry);
    response::register_waveforms(registry);
    training::register(registry);
    registry.component::<FftwDft>("FftwDFT");
    registry.set_default_semaphore(spng_semaphore);
}

/// Wire-Cell's FFT library, which its jobs list. It has nothing to do here.
#[derive(Deserialize, JsonSchema)]
struct FftwDft {}

impl Component for FftwDft {
    type Loaded = ();

    fn load(&self, _: &Context) -> Result<()> {
        Ok(())
    }
}

/// In Wire-Cell, SPNG's nodes on one device share a semaphore that none of them names.
fn spng_semaphore(kind: &str, keys: &serde_json::Value) -> Option<String> {
    let device = keys["device"].as_str().unwrap_or("cpu");
    kind.starts_with("SPNG").then(|| format!("Semaphore:torch-{device}"))
}

/// Finds a file of detector data, or says where to get it.
#[doc(hidden)]
pub fn find_data(name: &Path, cx: &Context) -> Result<PathBuf> {
    cx.search().require(name).map_err(|error| {
        anyhow!(
            "{error}. Wire-Cell's detector files are in https://github.com/WireCell/wire-cell-data: \
             clone it and name the folder in WIRECELL_PATH"
        )
    })
}

/// Refuses a key that is not a positive, finite number.
#[doc(hidden)]
pub fn require_positive(key: &str, value: f64) -> Result<()> {
    ensure!(value > 0.0 && value.is_finite(), "key {key:?} is {value}; expected a positive number");
    Ok(())
}
