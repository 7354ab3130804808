//! Streams a stack in blocks.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Extent, Shard, ShardRange};
use wcflow_io::hdf5::{Dataset, File};

use super::StackBlock;
use super::date_residuals::Observed;
use super::reader::Reader;
use super::settings::{Options, above};
use super::stack::{Content, Stack};
use super::tiles::{Narrow, Part, Tiling};

/// Reads a MintPy stack, in blocks for `Inversion`.
#[derive(Deserialize, JsonSchema)]
pub struct IfgramStackSource {
    /// The stack, usually `inputs/ifgramStack.h5`.
    input: PathBuf,
    #[serde(flatten)]
    options: Options,
    /// Rows per block; chosen from the stack's chunks unless given. It never changes the result.
    block_rows: Option<NonZeroUsize>,
    /// Whether blocks may be narrower than the image, so that each chunk of a wide stack is read
    /// once. A `JoinTiles` must then follow `Inversion`.
    #[serde(default)]
    tiles: bool,
    /// Whether blocks keep their observations, for a `DateResiduals`.
    #[serde(default)]
    keep_observations: bool,
    #[serde(skip)]
    stream: Option<Stream>,
}

struct Stream {
    reader: Reader,
    /// Images that are 0 on the pixels to skip.
    skips: Vec<Dataset>,
    parts: std::vec::IntoIter<Part>,
}

fn water_mask(path: &Path, stack: &Stack, cx: &Context) -> Result<Option<Dataset>> {
    if !cx.files().exists(path) {
        cx.warn(format_args!("the water mask {path:?} does not exist; no water is masked"));
        return Ok(None);
    }
    let file = File::open(path, cx)?;
    let name = ["waterMask", "mask"].into_iter().find(|name| file.has_dataset(name));
    let mask = file.dataset(name.unwrap_or("waterMask"))?;
    let shape = mask.shape();
    let expected = stack.image();
    ensure!(shape == expected, "{mask} has shape {shape:?}, but the stack's is {expected:?}");
    mask.dtype()?;
    Ok(Some(mask))
}

/// MintPy's average of the stack's quality, which it uses unasked.
fn quality_file(stack: &Stack, is_phase: bool, cx: &Context) -> Result<Option<Dataset>> {
    let name = match (is_phase, stack.content() == Content::Ionosphere) {
        (false, _) => "avgSpatialSNR.h5",
        (true, true) => "avgSpatialCohIon.h5",
        (true, false) => "avgSpatialCoh.h5",
    };
    let path = above(stack.file.path(), name);
    if !cx.files().is_file(&path) {
        return Ok(None);
    }
    let file = File::open(&path, cx)?;
    let mut datasets = file.members("/")?.into_iter().filter_map(|name| file.dataset(&name).ok());
    let found = datasets.find(|own| own.shape() == stack.image() && own.dtype().is_ok());
    match found {
        Some(_) => cx.notice(format_args!("skipping the pixels that are 0 in {path:?}")),
        None => cx.warn(format_args!("{path:?} does not have the stack's size, and is not used")),
    }
    Ok(found)
}

impl Stream {
    fn block(&mut self, part: Part, cx: &Context) -> Result<StackBlock> {
        let mut wanted = vec![Bool::from(true); part[0].len() * part[1].len()];
        for skip in &self.skips {
            let keep = skip.read_slab(&part, cx)?.cast(DType::Bool, cx);
            let keep = keep.with_context(|| skip.to_string())?;
            let pixels = wanted.iter_mut().zip(keep.bytes());
            pixels.for_each(|(wanted, &keep)| wanted.0 &= u8::from(keep != 0));
        }
        self.reader.block(part, &wanted, cx)
    }
}

impl Source for IfgramStackSource {
    type Out = StackBlock;

    fn check(&self) -> Result<()> {
        self.options.check()
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        let settings = self.options.settle(&self.input, cx)?;
        let stack = Arc::new(Stack::open(&self.input, &settings.dataset, cx)?);
        let is_phase = settings.is_phase();
        let attributes = &stack.attributes;
        let unreferenced = !is_phase && !attributes.has("REF_Y") && !attributes.has("REF_X");
        let pixel = (!settings.skip_reference && !unreferenced)
            .then(|| attributes.reference_pixel(stack.image()));
        let reader = Reader::open(stack.clone(), &settings, pixel.transpose()?, cx)?;
        let water = settings.water_mask.as_ref().map(|path| water_mask(path, &stack, cx));
        let skips = [water.transpose()?.flatten(), quality_file(&stack, is_phase, cx)?];
        let tiling = Tiling {
            rasters: reader.rasters.iter().collect(),
            pixel_bytes: reader.pixel_bytes(),
            block_rows: self.block_rows,
            narrow: if self.tiles { Narrow::IfTooLarge } else { Narrow::Never },
        };
        let parts = tiling.parts(cx).into_iter();
        self.stream = Some(Stream { reader, skips: skips.into_iter().flatten().collect(), parts });
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        Some(Extent { unit: "blocks", count: self.stream.as_ref().map(|own| own.parts.len()) })
    }

    fn take_share(&mut self, shard: Shard, _: &Context) -> Result<Option<ShardRange>> {
        let stream = self.stream.as_mut().context("not open")?;
        let share = shard.share(stream.reader.stack.shape[1]);
        let own = &share.range;
        let cut =
            |[rows, columns]: Part| [rows.start.max(own.start)..rows.end.min(own.end), columns];
        let parts = stream.parts.by_ref().map(cut).filter(|[rows, _]| !rows.is_empty());
        stream.parts = parts.collect::<Vec<_>>().into_iter();
        Ok(Some(share))
    }

    fn next(&mut self, cx: &Context) -> Result<Option<StackBlock>> {
        let stream = self.stream.as_mut().context("not open")?;
        let Some(part) = stream.parts.next() else { return Ok(None) };
        let mut block = stream.block(part, cx)?;
        if self.keep_observations {
            let observed = Observed::of(&block)?;
            Arc::make_mut(&mut block.product).own.observed = Some(observed);
        }
        Ok(Some(block))
    }
}
