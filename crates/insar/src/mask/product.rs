//! The mask's grid and its place in a NISAR product.

use std::path::{Path, PathBuf};

use jiff::civil::DateTime;
use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Editor, File, Value};

use super::rslc::axis;
use super::source::Frequency;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum ProductGroup {
    #[default]
    Interferogram,
    PixelOffsets,
}

/// The axes of one group of a product.
pub(super) struct ProductGrid {
    /// The file and the group, for messages.
    pub label: String,
    group: String,
    pub times: Vec<f64>,
    pub ranges: Vec<f64>,
    pub epoch: Option<DateTime>,
}

/// What a group's `zeroDopplerTime` counts from, if its units say so.
pub(super) fn epoch(file: &File, group: &str) -> Result<Option<DateTime>> {
    let units = file.attribute(&format!("{group}/zeroDopplerTime"), "units")?;
    let Some(Value::Text(units)) = units else { return Ok(None) };
    Ok(units.strip_prefix("seconds since ").and_then(|time| time.trim().parse().ok()))
}

impl ProductGrid {
    pub fn read(
        path: &Path,
        frequency: Frequency,
        group: ProductGroup,
        cx: &Context,
    ) -> Result<Self> {
        // Not as an input of the run, which could then not replace it.
        cx.files().note(wcflow_core::Lookup::File(path));
        let file = Context::standalone(1, |apart| File::open(path, apart))?;
        let leaf = match group {
            ProductGroup::Interferogram => "interferogram",
            ProductGroup::PixelOffsets => "pixelOffsets",
        };
        let within = format!("swaths/frequency{frequency:?}/{leaf}");
        let kinds =
            |band| ["RIFG", "RUNW", "ROFF"].map(|kind| format!("/science/{band}/{kind}/{within}"));
        let group = ["LSAR", "SSAR"].into_iter().flat_map(kinds).find(|group| file.has(group));
        let group = group.with_context(|| {
            format!("{path:?} is no RIFG, RUNW or ROFF with a group {within:?}")
        })?;
        Ok(Self {
            label: format!("{path:?}: group {group:?}"),
            times: axis(file.dataset(&format!("{group}/zeroDopplerTime"))?, cx)?,
            ranges: axis(file.dataset(&format!("{group}/slantRange"))?, cx)?,
            epoch: epoch(&file, &group)?,
            group,
        })
    }
}

/// Writes blocks of rows as the dataset `mask` of a NISAR product, and leaves the rest of it whole.
#[derive(Deserialize, JsonSchema)]
pub struct ProductMaskSink {
    /// An RIFG, RUNW or ROFF file.
    product: PathBuf,
    /// Where the changed product goes. Unless given, it replaces `product` when the run succeeds.
    output: Option<PathBuf>,
    /// The frequency; `A` unless given.
    #[serde(default)]
    frequency: Frequency,
    /// The group that gets the mask; `interferogram` unless given.
    #[serde(default)]
    product_group: ProductGroup,
    #[serde(skip)]
    editor: Option<Editor>,
    #[serde(skip)]
    shape: [usize; 2],
    #[serde(skip)]
    rows_written: usize,
    /// Rows that do not yet fill a chunk.
    #[serde(skip)]
    waiting: Vec<u32>,
}

impl Sink for ProductMaskSink {
    type In = Tensor;

    fn open(&mut self, cx: &Context) -> Result<()> {
        let grid = ProductGrid::read(&self.product, self.frequency, self.product_group, cx)?;
        self.shape = [grid.times.len(), grid.ranges.len()];
        let output = self.output.as_ref().unwrap_or(&self.product);
        let name = format!("{}/mask", grid.group);
        self.editor = Some(Editor::open(&self.product, output, &name, self.shape, cx)?);
        Ok(())
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.output.as_ref().unwrap_or(&self.product).clone())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn take(&mut self, block: Tensor, _: &Context) -> Result<()> {
        let editor = self.editor.as_ref().context("not open")?;
        let [length, width] = self.shape;
        let shape = block.shape();
        let first = self.rows_written + self.waiting.len() / width;
        let is_next = block.place.is_none_or(|place| (place.axis, place.start) == (0, first));
        ensure!(
            matches!(shape, &[rows, own] if own == width && first + rows <= length) && is_next,
            "a block of shape {shape:?} is not the next of the {length} rows of {width} in {:?}",
            self.product
        );
        self.waiting.extend(block.host()?.as_slice::<u32>()?);
        let held = self.waiting.len() / width;
        let is_last = self.rows_written + held == length;
        let rows = if is_last { held } else { held - held % editor.chunk_rows() };
        if rows > 0 {
            let values = Array::from_slice(&[rows, width], &self.waiting[..rows * width])?;
            editor.write(self.rows_written, &values)?;
            self.waiting.drain(..rows * width);
            self.rows_written += rows;
        }
        Ok(())
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        let is_complete = self.rows_written == self.shape[0];
        ensure!(is_complete, "the blocks ended before the last row of {:?}", self.product);
        self.editor.take().context("not open")?.finish()
    }
}
