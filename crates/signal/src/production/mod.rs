//! Wire-Cell's production signal processing, served by wcflow's deconvolution and adaptive finder.

mod deconvolution;
mod dnn;
mod images;
mod keys;
mod layout;
mod protection;
mod recipe;
mod sigproc;

use wcflow_core::prelude::*;

use crate::frame::{Block, Frame};

pub(crate) fn register(registry: &mut Registry) {
    registry.component::<deconvolution::FilterResponse>("FilterResponse").reusable();
    registry.map::<dnn::DnnRoiFinding>("DNNROIFinding").needs_backend();
    registry
        .map::<L1spFilter>("L1SPFilterPD")
        .stands_in("it passes the signal on, and refits no region");
    registry.map::<sigproc::OmnibusSigProc>("OmnibusSigProc").stands_in(
        "its regions of interest are wcflow's, not Wire-Cell's, and the keys that tune those have no effect",
    );
}

/// Gives the traces of one tag under another. Wire-Cell's node also refits unipolar regions.
#[derive(Deserialize, JsonSchema)]
struct L1spFilter {
    /// The input's tag.
    #[serde(default = "gauss")]
    sigtag: String,
    /// The output's.
    #[serde(default = "l1sp")]
    outtag: String,
    /// Wire-Cell's other keys.
    #[serde(flatten)]
    _others: Metadata,
}

fn gauss() -> String {
    "gauss".into()
}

fn l1sp() -> String {
    "l1sp".into()
}

impl Map for L1spFilter {
    type In = Frame;
    type Out = Frame;

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        let blocks = Block::gather(&frame.select(&self.sigtag), &self.outtag, |_| None, cx)?;
        Ok(Frame { blocks, tags: Default::default(), ..frame.header() })
    }
}
