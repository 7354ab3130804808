//! A source of random arrays, whole or in blocks.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use wcflow::prelude::*;
use wcflow_core::{Place, Shard, ShardRange, c64};

/// The length of the axis that is cut. No other axis has a multiple of it, so it can be found.
pub const TOTAL: usize = 13;

#[derive(Deserialize, JsonSchema)]
pub struct Given {
    shape: Vec<usize>,
    dtype: String,
    seed: u64,
    /// Values are from 0 to below this; about a fifth are 0.
    below: f64,
    /// The axis that blocks and shards cut, if any.
    axis: Option<usize>,
    block: usize,
    /// It stops here, as a faulty source would.
    stop: Option<usize>,
    #[serde(skip)]
    left: Range<usize>,
}

impl Given {
    fn whole(&self, cx: &Context) -> Result<Array> {
        let mut rng = crate::Rng::seed_from_u64(self.seed);
        let mut value = || (self.below * rng.random_range(-0.25..1.0f64)).max(0.0);
        let dtype = *DType::ALL.iter().find(|own| own.name() == self.dtype).context("no type")?;
        let len = self.shape.iter().product();
        if dtype.is_complex() {
            let values: Vec<_> = (0..len).map(|_| c64::new(value(), value())).collect();
            return Array::from_slice(&self.shape, &values)?.cast(dtype, cx);
        }
        let values: Vec<_> = (0..len).map(|_| value()).collect();
        Array::from_slice(&self.shape, &values)?.cast(dtype, cx)
    }
}

impl Source for Given {
    type Out = Tensor;

    fn open(&mut self, _: &Context) -> Result<()> {
        self.left = 0..self.stop.unwrap_or(TOTAL);
        Ok(())
    }

    fn take_share(&mut self, shard: Shard, _: &Context) -> Result<Option<ShardRange>> {
        let share = shard.share(TOTAL);
        self.left = share.range.clone();
        Ok(Some(share))
    }

    fn next(&mut self, cx: &Context) -> Result<Option<Tensor>> {
        if self.left.is_empty() {
            return Ok(None);
        }
        let whole = self.whole(cx)?;
        let Some(axis) = self.axis else {
            self.left = 0..0;
            return Ok(Some(whole.into()));
        };
        let start = self.left.start;
        self.left.start = self.left.end.min(start + self.block);
        let mut block = Tensor::from(whole.slice(axis, start..self.left.start, cx)?);
        block.place = Some(Place { axis, start, total: TOTAL });
        Ok(Some(block))
    }
}
