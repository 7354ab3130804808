//! The command of `own-node`, with libtorch and a device kernel for Clamp.

use own_node::Clamp;
use wcflow::prelude::*;
use wcflow_torch::{kind, map_device};

/// Clamp on a device. It wraps the host's node, and so has the same keys.
#[derive(Deserialize)]
#[serde(transparent)]
struct DeviceClamp(Clamp);

impl Map for DeviceClamp {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        let low = f64::from(self.0.low);
        let high = f64::from(self.0.high);
        // Other nodes may share `x`, so `f_clamp_`, which works in place, would be wrong.
        map_device(input, DType::F32, |x| Ok(x.f_to_kind(kind(DType::F32))?.f_clamp(low, high)?))
    }
}

fn main() -> std::process::ExitCode {
    let mut registry = wcflow::registry();
    registry.map::<Clamp>("Clamp");
    wcflow_torch::register(&mut registry);
    registry.device_map::<DeviceClamp>("Clamp");
    wcflow::cli::main(registry)
}
