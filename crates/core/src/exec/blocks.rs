//! Stands between a node and arrays that come in blocks, so that no result depends on the blocks.
//!
//! A node that is separable along the cut is called on each block, and its outputs get their
//! places here. For any other, the blocks are gathered into the whole array.

use anyhow::{Context as _, Result, ensure};

use crate::{Array, Axes, Context, Cut, Item, Node, Outbox, Place, Ports, Separability, Tensor};

/// What a tensor holds of a larger array.
#[derive(Clone, Copy, PartialEq)]
struct Block {
    place: Place,
    len: usize,
}

/// How much of its array a stream has given. In a shard, only the shard's part counts.
#[derive(Clone, Copy)]
struct Progress {
    done: usize,
    total: usize,
}

impl Block {
    fn of(tensor: &Tensor) -> Option<Self> {
        let place = tensor.place?;
        Some(Self { place, len: *tensor.shape().get(place.axis)? })
    }

    /// The block that a tensor is, unless it is a whole array.
    fn partial(tensor: &Tensor) -> Option<Self> {
        Self::of(tensor).filter(|block| !block.is_whole())
    }

    fn is_whole(self) -> bool {
        self.len >= self.place.total
    }

    /// Its place in this shard's part, if other shards have the rest of its array.
    fn place_in_shard(self, cx: &Context) -> Option<Place> {
        let share = cx.environment.share.get().filter(|share| !share.is_whole())?;
        share.place_within(self.place)
    }

    fn progress(self, cx: &Context) -> Progress {
        let place = self.place_in_shard(cx).unwrap_or(self.place);
        Progress { done: place.start + self.len, total: place.total }
    }
}

impl Progress {
    fn of(item: &mut Item, cx: &Context) -> Self {
        match item.tensors_mut().iter().find_map(Block::partial) {
            Some(block) => block.progress(cx),
            None => Self { done: 1, total: 1 },
        }
    }

    fn is_complete(self) -> bool {
        self.done >= self.total
    }

    fn equals(self, other: Self) -> bool {
        self.done as u128 * other.total as u128 == other.done as u128 * self.total as u128
    }
}

fn tensors(inputs: &mut [Item]) -> impl Iterator<Item = &mut Tensor> {
    inputs.iter_mut().flat_map(Item::tensors_mut)
}

fn whole_shape(tensor: &Tensor) -> Vec<usize> {
    let mut shape = tensor.shape().to_vec();
    if let Some(Block { place, .. }) = Block::partial(tensor) {
        shape[place.axis] = place.total;
    }
    shape
}

/// The node that the inputs are for.
pub(super) struct Receiver<'a> {
    /// For a node on a device, its twin on the host, which makes the declarations.
    pub node: &'a dyn Node,
    pub ports: &'a Ports,
    pub cx: &'a Context<'a>,
    /// Brings a tensor that came on a port to the host.
    pub to_host: &'a mut dyn FnMut(&mut Tensor, usize) -> Result<()>,
}

/// What the outputs of a call are.
#[derive(Clone, Copy)]
pub(super) struct Results(Kind);

#[derive(Clone, Copy)]
enum Kind {
    /// Whatever the node says that they are.
    AsGiven,
    /// Perhaps blocks, from a node that has declared nothing.
    Unknown,
    Blocks(Block),
}

impl Results {
    pub const AS_GIVEN: Self = Self(Kind::AsGiven);

    /// Gives the outputs their places.
    pub fn label(self, out: &mut Outbox) -> Result<()> {
        for (port, item) in &mut out.items {
            match self.0 {
                Kind::AsGiven => {}
                Kind::Unknown => item.may_be_block = true,
                Kind::Blocks(Block { place, len }) => {
                    for tensor in item.tensors_mut() {
                        ensure!(
                            tensor.shape().get(place.axis) == Some(&len),
                            "output {port} has shape {:?}; as a block, expected {len} on axis {}",
                            tensor.shape(),
                            place.axis
                        );
                        tensor.place = Some(place);
                    }
                }
            }
        }
        Ok(())
    }
}

/// What becomes of one item from each input.
pub(super) struct Admission {
    /// The inputs to call the node with; `None` while blocks are gathered.
    pub inputs: Option<Vec<Item>>,
    pub results: Results,
    /// By port, the items that are needed again with the next block of another port.
    pub unread: Vec<(usize, Item)>,
}

impl Admission {
    fn call(inputs: Vec<Item>, results: Kind) -> Self {
        Self { inputs: Some(inputs), results: Results(results), unread: Vec::new() }
    }
}

/// One node's blocks.
#[derive(Default)]
pub(super) struct Blocks {
    /// By port, the blocks so far. Empty unless an array is being gathered.
    gathered: Vec<Vec<Item>>,
    warned: bool,
}

impl Blocks {
    pub fn admit(&mut self, mut inputs: Vec<Item>, receiver: Receiver) -> Result<Admission> {
        if !self.gathered.is_empty() {
            return self.gather(inputs, receiver);
        }
        let is_lost = |item: &mut Item| {
            item.may_be_block && item.tensors_mut().iter().all(|own| Block::of(own).is_none())
        };
        if inputs.iter_mut().any(is_lost) {
            return Ok(Admission::call(inputs, Kind::Unknown));
        }
        let blocks = tensors(&mut inputs).enumerate();
        let blocks = blocks.filter_map(|(index, tensor)| Some((index, Block::of(tensor)?)));
        let Some((input, block)) = blocks.min_by_key(|(_, block)| block.is_whole()) else {
            return Ok(Admission::call(inputs, Kind::AsGiven));
        };
        let shapes: Vec<_> = tensors(&mut inputs).map(|tensor| whole_shape(tensor)).collect();
        let axis = block.place.axis;
        let cx = receiver.cx;
        match receiver.node.separability(&Cut { input, axis, shapes: &shapes }) {
            Separability::Undeclared if block.is_whole() => {
                return Ok(Admission::call(inputs, Kind::AsGiven));
            }
            Separability::Undeclared => {
                if !std::mem::replace(&mut self.warned, true) {
                    cx.warn(format_args!(
                        "gets its input in blocks along axis {axis}, but does not declare its \
                         separability; the result is wrong unless it treats the blocks apart"
                    ));
                }
                return Ok(Admission::call(inputs, Kind::Unknown));
            }
            Separability::HandlesBlocks if are_in_step(&mut inputs, &receiver) => {
                return Ok(Admission::call(inputs, Kind::AsGiven));
            }
            Separability::Separable(axes) if can_cut(&mut inputs, block, &axes) => {
                return cut_alike(inputs, block, &axes, receiver);
            }
            _ => {}
        }
        ensure!(
            block.place_in_shard(cx).is_none(),
            "needs the whole of axis {axis} of its input of shape {:?}, which shards cut, so this \
             graph cannot run in shards",
            shapes[input]
        );
        self.gathered = vec![Vec::new(); inputs.len()];
        self.gather(inputs, receiver)
    }

    fn gather(&mut self, mut inputs: Vec<Item>, mut receiver: Receiver) -> Result<Admission> {
        let cx = receiver.cx;
        let is_last = |item: &mut Item| Progress::of(item, cx).is_complete();
        if inputs.iter_mut().all(is_last) {
            let mut wholes = Vec::new();
            let earlier = std::mem::take(&mut self.gathered);
            for (port, (mut blocks, last)) in earlier.into_iter().zip(inputs).enumerate() {
                blocks.push(last);
                let whole = join(blocks, port, &mut receiver);
                wholes.push(whole.with_context(|| format!("joining the blocks of input {port}"))?);
            }
            return Ok(Admission::call(wholes, Kind::AsGiven));
        }
        let mut unread = Vec::new();
        for (port, mut item) in inputs.into_iter().enumerate() {
            if is_last(&mut item) {
                unread.push((port, item));
                continue;
            }
            ensure!(
                !receiver.ports.inputs[port].constant,
                "input {port} takes one item for the whole stream, but gets an array in blocks"
            );
            self.gathered[port].push(item);
        }
        Ok(Admission { inputs: None, results: Results::AS_GIVEN, unread })
    }

    /// Refuses a stream that has ended within an array.
    pub fn finish(&self) -> Result<()> {
        ensure!(self.gathered.is_empty(), "the stream ended before the last block of an array");
        Ok(())
    }
}

/// Whether all streams have come equally far through their arrays.
fn are_in_step(inputs: &mut [Item], receiver: &Receiver) -> bool {
    let streams = inputs.iter_mut().zip(&receiver.ports.inputs).filter(|(_, port)| !port.constant);
    let mut all = streams.map(|(item, _)| Progress::of(item, receiver.cx));
    all.next().is_none_or(|first| all.all(|other| other.equals(first)))
}

/// Whether every tensor is the block that `axes` asks for, or a whole array that it can come from.
fn can_cut(inputs: &mut [Item], block: Block, axes: &Axes) -> bool {
    let fits = |(tensor, axis): (&mut Tensor, &Option<usize>)| match (Block::partial(tensor), *axis)
    {
        (None, None) => true,
        (Some(_), None) => false,
        (None, Some(axis)) => tensor.shape().get(axis) == Some(&block.place.total),
        (Some(own), Some(axis)) => own == Block { place: Place { axis, ..block.place }, ..block },
    };
    tensors(inputs).count() == axes.inputs.len() && tensors(inputs).zip(&axes.inputs).all(fits)
}

/// Cuts the same block out of the whole arrays among the inputs, which also serve later blocks.
fn cut_alike(
    mut inputs: Vec<Item>,
    block: Block,
    axes: &Axes,
    receiver: Receiver,
) -> Result<Admission> {
    let Receiver { ports, cx, to_host, .. } = receiver;
    let Block { place, len } = block;
    let more_blocks = !block.progress(cx).is_complete();
    let mut unread = Vec::new();
    let mut input_axes = axes.inputs.iter();
    for (port, item) in inputs.iter_mut().enumerate() {
        if more_blocks && !ports.inputs[port].constant && Progress::of(item, cx).is_complete() {
            unread.push((port, item.clone()));
        }
        for (tensor, &axis) in item.tensors_mut().iter_mut().zip(&mut input_axes) {
            if let Some(axis) = axis
                && tensor.shape()[axis] != len
            {
                to_host(tensor, port)?;
                let range = place.start..place.start + len;
                *tensor = tensor.clone().map_host(|array| array.slice(axis, range, cx))?;
            }
            tensor.place = axis.map(|axis| Place { axis, ..place });
        }
    }
    let scaled = |index: usize| index.checked_mul(axes.factor).context("the output is too long");
    let output = Block {
        place: Place {
            axis: axes.output,
            start: scaled(place.start)?,
            total: scaled(place.total)?,
        },
        len: scaled(len)?,
    };
    Ok(Admission { unread, ..Admission::call(inputs, Kind::Blocks(output)) })
}

/// The item whose tensors are those of these blocks, end to end. The rest is the first block's.
fn join(mut blocks: Vec<Item>, port: usize, receiver: &mut Receiver) -> Result<Item> {
    let mut whole = blocks[0].clone();
    for (index, tensor) in whole.tensors_mut().iter_mut().enumerate() {
        if let Some(Block { place: Place { axis, total, .. }, .. }) = Block::partial(tensor) {
            let mut arrays = Vec::new();
            let mut start = 0;
            for block in &mut blocks {
                let part = block.tensors_mut().get_mut(index).context("a block lacks a tensor")?;
                let own = Block::of(part).filter(|own| own.place == Place { axis, start, total });
                start += own.with_context(|| format!("no block starts at index {start}"))?.len;
                (receiver.to_host)(part, port)?;
                arrays.push(part.host()?.clone());
            }
            ensure!(start == total, "they have {start} indices on axis {axis}; expected {total}");
            *tensor = tensor.clone().replace(Array::concatenate(&arrays, axis, receiver.cx)?);
        }
        tensor.place = None;
    }
    Ok(whole)
}
