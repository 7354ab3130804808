//! The `wcflow` command with one more node.

use wcflow::prelude::*;

/// Limits every sample to a range.
#[derive(Deserialize, JsonSchema)]
struct Clamp {
    /// The least value.
    #[serde(default)]
    low: f32,
    /// The greatest value.
    high: f32,
}

impl Map for Clamp {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        ensure!(self.low <= self.high, "key \"low\" is {}, above \"high\"", self.low);
        Ok(())
    }

    fn separability(&self, cut: &Cut) -> Separability {
        cut.keeps_axis()
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let clamp = |x: f32| x.clamp(self.low, self.high);
        input.map_host(|array| array.cast(DType::F32, cx)?.map(cx, clamp))
    }
}

fn main() -> std::process::ExitCode {
    let mut registry = wcflow::registry();
    registry.map::<Clamp>("Clamp");
    wcflow::cli::main(registry)
}
