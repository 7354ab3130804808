//! The layers that are not convolutions. Each fills one panel of one row.

use crate::layer::{Layer, Sampling, Shape};
use crate::rows::Rows;

/// Copies up to a panel of channels of a row to the start of every `step`th pixel of `out`.
#[inline(always)]
fn copy_channels(
    input: &Rows,
    row: usize,
    channels: std::ops::Range<usize>,
    out: &mut [f32],
    step: usize,
    panel: usize,
) {
    let mut first = channels.start;
    while first < channels.end {
        let count = (panel - first % panel).min(channels.end - first);
        let line = input.line(row, first / panel);
        let pixels =
            out[first - channels.start..].chunks_mut(step * panel).zip(line.chunks_exact(panel));
        // Apart, so that a whole panel has a constant length.
        match count == panel {
            true => pixels.for_each(|(out, own)| out[..panel].copy_from_slice(own)),
            false => pixels.for_each(|(out, own)| {
                out[..count].copy_from_slice(&own[first % panel..][..count])
            }),
        }
        first += count;
    }
}

#[inline(always)]
fn resize(
    input: &Rows,
    down: Sampling,
    columns: &[Sampling],
    index: usize,
    out: &mut [f32],
    panel: usize,
) {
    let upper = input.line(down.between[0], index);
    let lower = input.line(down.between[1], index);
    for (out, across) in out.chunks_exact_mut(panel).zip(columns) {
        let [left, right] = across.between.map(|column| column * panel);
        let upper = upper[left..][..panel].iter().zip(&upper[right..][..panel]);
        let lower = lower[left..][..panel].iter().zip(&lower[right..][..panel]);
        let mix = |(a, b): (&f32, &f32)| (1.0 - across.share) * a + across.share * b;
        for (y, (upper, lower)) in out.iter_mut().zip(upper.zip(lower)) {
            *y = (1.0 - down.share) * mix(upper) + down.share * mix(lower);
        }
    }
}

#[inline(always)]
fn pool(
    input: &Rows,
    [down, across]: [usize; 2],
    [row, index]: [usize; 2],
    out: &mut [f32],
    panel: usize,
) {
    out.fill(f32::NEG_INFINITY);
    for line in (row * down..(row + 1) * down).map(|row| input.line(row, index)) {
        for (out, block) in out.chunks_exact_mut(panel).zip(line.chunks_exact(across * panel)) {
            for pixel in block.chunks_exact(panel) {
                // NaN wins, as in libtorch.
                out.iter_mut()
                    .zip(pixel)
                    .for_each(|(y, &x)| *y = if x > *y || x.is_nan() { x } else { *y });
            }
        }
    }
}

/// Fills panel `index` of a row of an image of this `shape`. A panel has `panel` channels.
#[inline(always)]
pub fn fill(
    layer: &Layer,
    inputs: &[&Rows],
    shape: Shape,
    [row, index]: [usize; 2],
    out: &mut [f32],
    panel: usize,
) {
    let input = inputs[0];
    let channels = index * panel..shape.channels.min((index + 1) * panel);
    match layer {
        Layer::Convolve(_) => unreachable!("convolutions have kernels of their own"),
        Layer::Affine(factors) => {
            for (out, pixel) in
                out.chunks_exact_mut(panel).zip(input.line(row, index).chunks_exact(panel))
            {
                for ((y, x), [factor, offset]) in
                    out.iter_mut().zip(pixel).zip(&factors[channels.clone()])
                {
                    *y = x * factor + offset;
                }
            }
        }
        Layer::Rectify(slope) => {
            out.iter_mut()
                .zip(input.line(row, index))
                .for_each(|(y, &x)| *y = if x < 0.0 { x * slope } else { x });
        }
        Layer::Sigmoid => {
            for (out, pixel) in
                out.chunks_exact_mut(panel).zip(input.line(row, index).chunks_exact(panel))
            {
                out.iter_mut()
                    .zip(&pixel[..channels.len()])
                    .for_each(|(y, x)| *y = 1.0 / (1.0 + (-x).exp()));
            }
        }
        Layer::Add => {
            let pairs = input.line(row, index).iter().zip(inputs[1].line(row, index));
            out.iter_mut().zip(pairs).for_each(|(y, (a, b))| *y = a + b);
        }
        &Layer::Pool(size) => pool(input, size, [row, index], out, panel),
        Layer::Resize([rows, columns]) => resize(input, rows[row], columns, index, out, panel),
        &Layer::Pad { margins: [[top, _], [left, _]], value } => {
            out.fill(value);
            if let Some(own) = row.checked_add_signed(-top).filter(|&own| own < input.shape.height)
            {
                let from = input.line(own, index).iter().skip((-left).max(0) as usize * panel);
                out.iter_mut()
                    .skip(left.max(0) as usize * panel)
                    .zip(from)
                    .for_each(|(y, &x)| *y = x);
            }
        }
        &Layer::Spread([down, across]) => {
            for column in 0..across {
                let first = (row % down * across + column) * shape.channels;
                let own = first + channels.start..first + channels.end;
                copy_channels(input, row / down, own, &mut out[column * panel..], across, panel);
            }
        }
        Layer::Concatenate => {
            let mut first = 0;
            for input in inputs {
                let start = channels.start.max(first);
                let end = channels.end.min(first + input.shape.channels);
                if start < end {
                    copy_channels(
                        input,
                        row,
                        start - first..end - first,
                        &mut out[start % panel..],
                        1,
                        panel,
                    );
                }
                first += input.shape.channels;
            }
        }
    }
}
