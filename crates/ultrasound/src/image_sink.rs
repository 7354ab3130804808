//! Writes images ensemble by ensemble.

use std::path::{Path, PathBuf};

use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Place, Port, Ports, once};
use wcflow_io::{ArrayWriter, Spool, Spooled};

use crate::tags;

/// Writes the ensembles on each input but the first as one array, with the grid's axes from the
/// first. Frames are joined along their axis; an image of a whole ensemble gets a new first axis.
#[derive(Deserialize, JsonSchema)]
pub struct ImageSink {
    /// The file: `.npz` or `.h5`.
    filename: PathBuf,
    /// The array's name for each input after the first. The first should be the largest, since
    /// the others wait in a temporary file.
    arrays: Vec<String>,
    #[serde(skip)]
    writing: Option<Writing>,
}

struct Writing {
    writer: ArrayWriter,
    axes: Vec<Tensor>,
    spool: Option<Spool>,
    /// The blocks of each array but the first.
    waiting: Vec<Vec<(Spooled, Place)>>,
}

/// An ensemble's image as a block of the whole array, on a grid of so many axes.
fn block(image: Tensor, grid_axes: usize) -> Result<(Array, Place)> {
    let index = tags::count(&image, tags::ENSEMBLE).zip(tags::count(&image, tags::ENSEMBLES));
    let (index, count) = index.context("an input lacks the metadata of the node Ensembles")?;
    let mut array = image.into_host()?;
    if array.shape().len() <= grid_axes {
        let shape = [&[1], array.shape()].concat();
        array = array.reshape(&shape)?;
    }
    let rows = array.shape()[0];
    Ok((array, Place { axis: 0, start: index * rows, total: count * rows }))
}

impl Writing {
    fn write(&mut self, name: &str, array: Array, place: Place, cx: &Context) -> Result<()> {
        let mut tensor = Tensor::from(array);
        tensor.place = Some(place);
        self.writer.write(name, &tensor, cx)
    }
}

impl Node for ImageSink {
    fn ports(&self) -> Ports {
        let mut inputs = vec![Port::constant::<TensorSet>()];
        inputs.extend(self.arrays.iter().map(|_| Port::of::<Tensor>()));
        Ports { inputs, outputs: vec![] }
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.arrays.is_empty(), "key \"arrays\" is empty");
        Ok(())
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writing = Some(Writing {
            writer: ArrayWriter::create(&self.filename, 0, cx)?.one_at_a_time(),
            axes: Vec::new(),
            spool: None,
            waiting: vec![Vec::new(); self.arrays.len() - 1],
        });
        Ok(())
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.filename.clone())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn call(&mut self, mut inputs: Vec<Item>, _: &mut Outbox, cx: &Context) -> Result<()> {
        let writing = self.writing.as_mut().context("not open")?;
        writing.axes = inputs.remove(0).take::<TensorSet>()?.tensors;
        let grid_axes = writing.axes.iter().filter(|axis| axis.shape().len() == 1).count();
        let (array, place) = block(inputs.remove(0).take()?, grid_axes)?;
        writing.write(&self.arrays[0], array, place, cx)?;
        for (input, waiting) in inputs.into_iter().zip(&mut writing.waiting) {
            let (array, place) = block(input.take()?, grid_axes)?;
            let mut values = Spooled::from(array);
            let folder = self.filename.parent().unwrap_or(Path::new("."));
            once(&mut writing.spool, || Spool::near(folder))?.store(&mut values)?;
            waiting.push((values, place));
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Outbox, cx: &Context) -> Result<()> {
        let mut writing = self.writing.take().context("not open")?;
        for (name, blocks) in self.arrays[1..].iter().zip(std::mem::take(&mut writing.waiting)) {
            for (values, place) in blocks {
                writing.write(name, values.into_array()?, place, cx)?;
            }
        }
        for axis in &writing.axes {
            let name = axis.text(tags::NAME).context("an axis has no name in its metadata")?;
            writing.writer.write_whole(name, axis.host()?, cx)?;
        }
        writing.writer.finish()
    }
}
