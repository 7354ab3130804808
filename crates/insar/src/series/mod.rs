//! MintPy's steps from a loaded stack to a velocity map, each a node.
//!
//! The first nodes choose the pairs and the reference pixel, in a [`Survey`]. Tiles of the stack
//! then go through `Inversion`, and blocks of rows, each a [`Scene`], through the later steps. A step
//! that needs the whole image holds the stream on disk until it ends.

mod algebra;
mod corrections;
mod dates;
mod dem_error;
#[doc(hidden)]
pub mod figures;
mod geometry;
mod good_pixels;
mod keys;
mod lookup;
mod masks;
mod overview;
mod pairs;
mod project;
mod ramp;
mod reading;
mod reference_date;
mod reference_point;
mod residuals;
mod scene;
mod settings;
mod sink;
mod time_functions;
mod uncertainty;
mod velocity;

pub use algebra::{Kernels, Matrix};
pub use corrections::CorrectDrift;
pub use dem_error::DemError;
pub(crate) use overview::PairLayers;
pub use project::Survey;
pub use ramp::Deramp;
pub use scene::Scene;
pub use velocity::{Velocity, WeatherVelocity};
use wcflow_core::once;
use wcflow_core::prelude::Registry;

/// Gives a general node one input and one output.
macro_rules! one_to_one {
    ($input:ty => $output:ty) => {
        fn ports(&self) -> wcflow_core::Ports {
            use wcflow_core::Port;
            wcflow_core::Ports {
                inputs: vec![Port::of::<$input>()],
                outputs: vec![Port::of::<$output>()],
            }
        }
    };
}
use one_to_one;

pub(crate) fn register(registry: &mut Registry) {
    const SCENES: &str = "scene -> scene";
    // All pass for shardable so that the source, which knows the settings, can say why they are not.
    registry.source::<project::ProjectSource>("ProjectSource").shardable(true);
    registry.map::<pairs::ModifyNetwork>("ModifyNetwork");
    registry.map::<reference_point::ReferencePoint>("ReferencePoint");
    let tiles = registry.node::<reading::StackTiles>("StackTiles");
    tiles.ports("survey -> tile").shardable(true);
    registry.map::<reading::ReadStack>("ReadStack");
    registry.map::<overview::QuickOverview>("QuickOverview");
    registry.map::<good_pixels::GoodPixels>("GoodPixels");
    registry.map::<CorrectDrift>("CorrectDrift");
    registry.map::<corrections::CorrectDelay>("CorrectDelay");
    registry.node::<ramp::FitRamp>("FitRamp").ports(SCENES).shardable(true);
    registry.map::<Deramp>("Deramp");
    registry.map::<DemError>("DemError");
    registry.node::<residuals::ResidualRms>("ResidualRms").ports(SCENES).shardable(true);
    registry.map::<reference_date::ReferenceDate>("ReferenceDate");
    registry.map::<Velocity>("Velocity");
    registry.map::<WeatherVelocity>("WeatherVelocity");
    registry.sink::<sink::ProjectSink>("ProjectSink").shardable(true);
}
