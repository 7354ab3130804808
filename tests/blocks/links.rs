//! Random links of a chain. Each says, from what its node computes and not from what that node
//! declares, whether it treats the blocks apart.

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::{Value, json};
use wcflow::prelude::*;

use crate::chain::{Chain, Rng};
use crate::source::TOTAL;

/// Adds nodes to a chain, or gives `None` if the chain's result does not suit it.
type Link = fn(&mut Chain, &mut Rng) -> Option<()>;

const LINKS: [Link; 22] = [
    element_wise,
    rearrange,
    along_lines,
    reshape,
    normalize,
    with_itself,
    with_a_whole_array,
    diamond,
    through_sets,
    for_training,
    einsum,
    indexing,
    convolve,
    regions,
    cell_views,
    das,
    demodulate,
    envelope,
    colour_doppler,
    greens,
    interpolate,
    truncate_rank,
];

pub fn random_chain(seed: u64, rng: &mut Rng) -> Chain {
    // Each link comes first in as many chains, where it is sure to get blocks.
    let first = LINKS[seed as usize % LINKS.len()];
    let mut chain = loop {
        if let Some(longer) = extended(&random_source(rng), first, rng) {
            break longer;
        }
    };
    for _ in 0..rng.random_range(0..5) {
        chain = extended(&chain, pick(rng, &LINKS), rng).unwrap_or(chain);
    }
    chain
}

fn random_source(rng: &mut Rng) -> Chain {
    let rank = rng.random_range(1..5);
    let mut shape: Vec<usize> = (0..rank).map(|_| rng.random_range(1..5)).collect();
    shape[rank - 1] = pick(rng, &[1, 2, 4, 20]);
    let axis = rng.random_range(0..rank);
    shape[axis] = TOTAL;
    let dtypes = [DType::F32, DType::F32, DType::F64, DType::I16, DType::C32];
    Chain::new(&shape, pick(rng, &dtypes), axis)
}

/// The chain with one more link, if that runs on whole arrays.
fn extended(chain: &Chain, link: Link, rng: &mut Rng) -> Option<Chain> {
    let mut longer = chain.clone();
    link(&mut longer, rng)?;
    longer.settle().ok()?;
    let rank = longer.shape().len();
    let cut_axes = (0..rank).filter(|&axis| longer.is_cut(axis)).count();
    let is_clear = cut_axes == 1 || longer.mixer.is_some();
    (is_clear && (1..=5).contains(&rank) && longer.result.len() < 50_000).then_some(longer)
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

fn any_axis(chain: &Chain, rng: &mut Rng) -> usize {
    rng.random_range(0..chain.shape().len())
}

/// An axis as a key names it, perhaps from the end.
fn dim(chain: &Chain, axis: usize, rng: &mut Rng) -> i64 {
    axis as i64 - if rng.random() { chain.shape().len() as i64 } else { 0 }
}

fn operation(name: &str, dims: Value) -> Value {
    json!({"operations": [{"operation": name, "dims": dims, "scalar": 5}]})
}

fn element_wise(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    match pick(rng, &["noop", "scale", "offset", "threshold", "to", "Threshold"]) {
        "to" => {
            let to = json!({"operation": "to", "dtype": pick(rng, &["float32", "float64"])});
            chain.map("Transform", json!({"operations": [to]}), true);
        }
        "Threshold" => chain.map("Threshold", json!({"nominal": 2.5, "binary": false}), true),
        name => chain.transform(name, &[]),
    }
    Some(())
}

/// Several operations in one node, which has to follow the axis through them.
fn rearrange(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let rank = chain.shape().len() as i64;
    let mut order: Vec<_> = (0..=rank).collect();
    order.shuffle(rng);
    let operations = json!([
        {"operation": "unsqueeze", "dims": [rng.random_range(-rank - 1..=rank)]},
        {"operation": "permute", "dims": order},
        {"operation": "transpose", "dims": [0, -1]},
        {"operation": "squeeze", "dims": [rng.random_range(0..=rank)]},
    ]);
    chain.map("Transform", json!({"operations": operations}), true);
    Some(())
}

fn along_lines(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let axis = any_axis(chain, rng);
    let dim = dim(chain, axis, rng);
    let apart = !chain.is_cut(axis);
    let norm = pick(rng, &["integral", "maximum"]);
    match rng.random_range(0..8) {
        0 => chain.map("Transform", operation("medsub", json!([dim])), apart),
        1 => chain.map("Transform", operation("lowmedsub", json!([dim])), apart),
        2 => chain.map("Transform", operation("slice", json!([dim, 1, 4])), apart),
        3 => chain.map("Threshold", json!({"rms_nsigma": 0.7, "rms_axis": dim}), apart),
        4 => chain.map("Resampler", json!({"dim": dim, "ratio": 2}), apart),
        5 => chain.map("Rebaseliner", json!({"dim": dim, "consequtive_zeros": 1}), apart),
        6 => chain.map("Rebinner", json!({"dim": dim, "factor": 2, "pad": true}), apart),
        _ => chain.map("Rebinner", json!({"dim": dim, "factor": -3, "norm": norm}), true),
    }
    Some(())
}

/// Makes one axis of two.
fn reshape(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let axis = any_axis(chain, rng);
    let mut dims: Vec<_> = chain.shape().iter().map(|&len| len as i64).collect();
    let inner = *dims.get(axis + 1)?;
    let apart = !chain.is_cut(axis + 1) || dims[axis] == 1;
    dims.remove(axis + 1);
    dims[axis] = if rng.random() { -1 } else { dims[axis] * inner };
    chain.map("Transform", operation("view", json!(dims)), apart);
    Some(())
}

fn normalize(chain: &mut Chain, _: &mut Rng) -> Option<()> {
    chain.transform("normalize", &[]);
    Some(())
}

fn with_itself(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let axis = any_axis(chain, rng);
    let rank = chain.shape().len();
    let names = ["cat", "stack", "hstack", "vstack", "dstack", "mul", "max", "min", "sum", "mean"];
    let name = pick(rng, &names);
    let joined_axis = match name {
        "cat" => Some(axis),
        "hstack" => Some(usize::from(rank > 1)),
        "vstack" if rank > 1 => Some(0),
        "dstack" if rank > 2 => Some(2),
        _ => None,
    };
    let apart = !joined_axis.is_some_and(|axis| chain.is_cut(axis));
    let keys = json!({"operation": name, "dim": dim(chain, axis, rng)});
    chain.map("FanoutTensors", json!({}), true);
    let first = chain.output(0);
    chain.tail = chain.output(1);
    chain.transform("noop", &[]);
    chain.join("Reduce", keys, &[first, chain.tail.clone()], apart);
    Some(())
}

/// The whole array may be broadcast along any axis, the cut one too.
fn with_a_whole_array(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let own = chain.shape().into_iter().skip(any_axis(chain, rng));
    let shape: Vec<_> = own.map(|len| if rng.random_bool(0.3) { 1 } else { len }).collect();
    let mut inputs = [chain.tail.clone(), chain.whole(&shape, DType::F32, 5.0)];
    inputs.shuffle(rng);
    chain.join("Reduce", json!({"operation": pick(rng, &["mul", "max", "sum"])}), &inputs, true);
    Some(())
}

/// One branch gathers the blocks, and the other does not.
fn diamond(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let blocks = chain.tail.clone();
    chain.transform("normalize", &[]);
    let mut inputs = [blocks, chain.tail.clone()];
    inputs.shuffle(rng);
    chain.join("Reduce", json!({"operation": pick(rng, &["mul", "cat"])}), &inputs, false);
    Some(())
}

fn through_sets(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let plain = chain.tail.clone();
    chain.transform("transpose", &[0, -1]);
    chain.join("TensorPacker", json!({}), &[plain, chain.tail.clone()], true);
    chain.map("FanoutTensorSets", json!({}), true);
    chain.join("FaninTensorSets", json!({}), &[chain.output(0), chain.output(1)], true);
    chain.map("TensorUnpacker", json!({"selections": [{"index": rng.random_range(0..4)}]}), true);
    Some(())
}

/// The nodes of Wire-Cell's training jobs, which take their input whole.
fn for_training(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    if rng.random() {
        chain.transform("unsqueeze", &[0]);
        chain.map("Expand", json!({"operation": "unbind", "multiplicity": 1}), false);
    } else {
        chain.map("TensorPacker", json!({"multiplicity": 1}), true);
        chain.map("TdmToTensorSet", json!({}), false);
        chain.map("TensorUnpacker", json!({"selections": [{"index": 0}]}), true);
    }
    Some(())
}

fn einsum(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let axis = any_axis(chain, rng);
    let own = &"abcde"[..chain.shape().len()];
    let letter = &own[axis..=axis];
    let is_summed = rng.random();
    let kept = if is_summed { own.replace(letter, "") } else { own.into() };
    let output: String = format!("{kept}z").chars().rev().collect();
    let other = chain.whole(&[chain.shape()[axis], 2], chain.result.dtype(), 2.0);
    let mut terms = [own.into(), format!("{letter}z")];
    let mut inputs = [chain.tail.clone(), other];
    if rng.random() {
        terms.reverse();
        inputs.reverse();
    }
    let keys = json!({"subscripts": format!("{}->{output}", terms.join(","))});
    chain.join("Einsum", keys, &inputs, !(is_summed && chain.is_cut(axis)));
    Some(())
}

fn indexing(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let axis = any_axis(chain, rng);
    let len = chain.shape()[axis];
    let inputs = [chain.tail.clone(), chain.whole(&[len], DType::I32, len as f64)];
    let keys = json!({"axis": dim(chain, axis, rng), "constant_indices": rng.random::<bool>()});
    chain.join(pick(rng, &["Gather", "Scatter"]), keys, &inputs, !chain.is_cut(axis));
    Some(())
}

/// Two in a row, which are fused.
fn convolve(chain: &mut Chain, _: &mut Rng) -> Option<()> {
    let filter = json!({"filters": [{"kind": "lowpass", "scale": 0.4}], "period": 1, "size": 0});
    let kernel = chain.entry("FilterKernel", json!({"axis": [filter, filter]}));
    let apart = chain.shape().len() == 3 && chain.is_cut(0);
    for dft in [true, false] {
        let axes = json!([{"dft": dft, "cyclic": true}, {"cyclic": true}]);
        chain.map("KernelConvolve", json!({"kernel": kernel, "axis": axes}), apart);
    }
    Some(())
}

fn regions(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let shape = chain.shape();
    let image = chain.tail.clone();
    let by_rows = chain.is_cut(0);
    let passes = json!([{"window": 3000, "seed": 1.2, "grow": 0.5}]);
    match rng.random_range(0..4) {
        0 => chain.map("RoiFinder", json!({"passes": passes}), false),
        1 => chain.map("ChannelNoise", json!({}), by_rows),
        2 => {
            chain.transform("threshold", &[]);
            let inputs = [image, chain.tail.clone()];
            chain.join("RoiBaseline", json!({"window": 1000}), &inputs, by_rows);
        }
        _ => {
            let mask = chain.whole(&shape, DType::U8, 1.3);
            chain.join(
                "RoiRefiner",
                json!({"passes": passes}),
                &[image, mask.clone(), mask],
                false,
            );
        }
    }
    Some(())
}

/// Makes the rows of a matrix the channels of three views.
fn cell_views(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let &[rows, _] = &chain.shape()[..] else { return None };
    // A whole anode is slow to load, so this link only starts chains.
    if chain.is_cut(0) || !chain.got_blocks.is_empty() {
        return None;
    }
    let matrix = chain.tail.clone();
    let views = [800, 800, 960].map(|channels| {
        let indices = chain.whole(&[channels], DType::I32, rows as f64);
        chain.join("Gather", json!({}), &[matrix.clone(), indices], true);
        chain.tail.clone()
    });
    chain.join("TensorPacker", json!({"multiplicity": 3}), &views, true);
    let wires = chain.entry("GeneratedWires", json!({}));
    let faces = json!([{"anode": 0, "response": 1, "cathode": 2}]);
    let anode = chain.entry("AnodePlane", json!({"wire_schema": wires, "faces": faces}));
    let keys = json!({"anode": anode, "view_wpids": [[-9, 1], [-10, 2], [4, 12]]});
    chain.map("CellViews", keys, true);
    chain.map("TensorUnpacker", json!({"selections": [{"index": rng.random_range(0..2)}]}), true);
    chain.map("Transform", operation("slice", json!([1, 100, 104])), true);
    Some(())
}

fn das(chain: &mut Chain, _: &mut Rng) -> Option<()> {
    let shape = chain.shape();
    let &[ref frames @ .., channels, events, _] = &shape[..] else { return None };
    let mut inputs = vec![chain.tail.clone()];
    let image = [frames, &[5]].concat();
    for shape in [&[channels, 3][..], &[5, 3], &[events, 5], &[events, 5], &image] {
        inputs.push(chain.whole(shape, DType::F32, 1.5));
    }
    let apart = frames.len() == 1 && chain.is_cut(0);
    chain.join("DAS", json!({"extra": ["out"], "beta": 2}), &inputs, apart);
    Some(())
}

fn demodulate(chain: &mut Chain, _: &mut Rng) -> Option<()> {
    let apart = !chain.is_cut(chain.shape().len() - 1);
    chain.map("Demodulate", json!({"fs": 20, "fc": 5}), apart);
    Some(())
}

fn envelope(chain: &mut Chain, rng: &mut Rng) -> Option<()> {
    let mode = pick(rng, &["bmode", "power"]);
    chain.map("Envelope", json!({"mode": mode}), mode == "power" && !chain.is_cut(0));
    Some(())
}

fn colour_doppler(chain: &mut Chain, _: &mut Rng) -> Option<()> {
    let keys = json!({"fc": 5, "sound_speed": 3, "frame_rate": 2});
    chain.map("ColourDoppler", keys, !chain.is_cut(0));
    Some(())
}

fn greens(chain: &mut Chain, _: &mut Rng) -> Option<()> {
    let shape = chain.shape();
    let &[ref batch @ .., sources, waves] = &shape[..] else { return None };
    let inputs = [
        chain.whole(&[sources, 3], DType::F32, 1.0),
        chain.whole(&[waves], DType::F32, 1.0),
        chain.tail.clone(),
        chain.whole(&[2, 3], DType::F32, 30.0),
    ];
    chain.join("Greens", json!({}), &inputs, batch.len() == 1 && chain.is_cut(0));
    Some(())
}

fn interpolate(chain: &mut Chain, _: &mut Rng) -> Option<()> {
    let shape = chain.shape();
    let &[ref batch @ .., nz, ny, nx] = &shape[..] else { return None };
    let inputs = [
        chain.whole(&[nz, ny, nx, 3], DType::F32, 1.0),
        chain.tail.clone(),
        chain.whole(&[6, 3], DType::F32, 0.7),
    ];
    chain.join("Interpolate", json!({}), &inputs, batch.len() == 1 && chain.is_cut(0));
    Some(())
}

fn truncate_rank(chain: &mut Chain, _: &mut Rng) -> Option<()> {
    chain.map("TruncateRank", json!({"stop": 1}), false);
    Some(())
}
