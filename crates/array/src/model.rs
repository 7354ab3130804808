//! The keys of the TorchScript types, so that a program without libtorch can check graphs that use
//! them. `wcflow-torch` registers what runs them.

use std::any::Any;
use std::path::PathBuf;

use wcflow_core::axis_index;
use wcflow_core::prelude::*;

use crate::metadata::Relabel;

const NO_LIBTORCH: &str = "TorchScript needs libtorch, which this program was built without";

/// A loaded model, in the form that the back end keeps it in.
pub struct Model(pub Box<dyn Any + Send + Sync>);

/// A TorchScript model whose `forward` takes one tensor and gives one.
#[derive(Deserialize, JsonSchema)]
pub struct TensorForwardTS {
    /// The file, found on the search path.
    pub ts_filename: PathBuf,
    /// Whether, on the host, it runs alone on all threads rather than on one beside other nodes.
    /// By default, if the file is over 1 MiB.
    pub threaded: Option<bool>,
    /// Whether, on the host, its images are stored pixel by pixel, which makes convolutions faster.
    /// By default, if it has convolutions and nothing that depends on the order of memory.
    pub channels_last: Option<bool>,
}

impl Component for TensorForwardTS {
    type Loaded = Model;

    fn load(&self, _: &Context) -> Result<Model> {
        bail!(NO_LIBTORCH)
    }
}

/// Gives a model's result for an array on the host, wherever the model runs.
#[doc(hidden)]
#[allow(clippy::type_complexity)]
pub struct Service(pub Box<dyn Fn(Array, &Context) -> Result<Array> + Send + Sync>);

/// A TorchScript model for DNNROIFinding.
#[doc(hidden)]
#[derive(Deserialize, JsonSchema)]
pub struct TorchService {
    /// The file, found on the search path.
    pub model: PathBuf,
    /// Where it runs; by default `cpu`.
    pub device: Option<String>,
    /// Not used.
    #[serde(default, rename = "concurrency")]
    _concurrency: i64,
}

impl Component for TorchService {
    type Loaded = Service;

    fn load(&self, _: &Context) -> Result<Service> {
        bail!(NO_LIBTORCH)
    }
}

/// Runs a model on each tensor.
#[derive(Deserialize, JsonSchema)]
pub struct TensorForward {
    /// The model.
    pub forward: Ref<Model>,
    /// The number of pieces that the batch is split into; 0 is one piece without a batch axis.
    #[serde(default)]
    pub nbatch: usize,
    /// An input with this many axes is given a batch axis.
    #[serde(default = "three")]
    pub ndims: usize,
    /// The batch axis.
    #[serde(default)]
    pub batch_dimension: i64,
    /// Whether the model treats each member of a batch alone, so that blocks and shards may cut the
    /// batch axis.
    #[serde(default)]
    independent_batch: bool,
    /// Whether, on the host, a convolutional network of the usual layers runs in wcflow's own
    /// kernels, which take less time and memory than libtorch's and differ only in rounding.
    #[serde(default = "crate::yes")]
    pub native: bool,
    /// Whether convolutions and products work in float16 on a GPU, and in bfloat16 on a processor
    /// with AMX. It changes the result in its third digit.
    #[serde(default)]
    pub half_precision: bool,
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub relabel: Relabel,
}

fn three() -> usize {
    3
}

impl TensorForward {
    /// Its separability. Only the user knows whether a model mixes the members of a batch.
    #[doc(hidden)]
    pub fn along(&self, cut: &Cut) -> Separability {
        let is_batch = axis_index(self.batch_dimension, cut.rank()).is_ok_and(|a| a == cut.axis);
        // Otherwise the node adds or drops a batch axis.
        let has_batch = self.nbatch > 0 && cut.rank() != self.ndims;
        if self.independent_batch && is_batch && has_batch {
            cut.keeps_axis()
        } else {
            Separability::NeedsWhole
        }
    }
}

impl Map for TensorForward {
    type In = Tensor;
    type Out = Tensor;

    fn separability(&self, cut: &Cut) -> Separability {
        self.along(cut)
    }

    fn map(&mut self, _: Tensor, _: &Context) -> Result<Tensor> {
        bail!(NO_LIBTORCH)
    }
}
