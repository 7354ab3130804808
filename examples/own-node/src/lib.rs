//! A node of your own.

use wcflow::prelude::*;

/// Limits every sample to a range.
#[derive(Deserialize, JsonSchema)]
pub struct Clamp {
    /// The least value.
    #[serde(default)]
    pub low: f32,
    /// The greatest value.
    pub high: f32,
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
