//! Draws a block of a frame, with its views, masks, times and unit.

use anyhow::{Context as _, Result};
use wcflow_report::plot::{Annotations, Area, Axis, Band, Line, Mask, Picture, Times};
use wcflow_tpc::views::{Layout, NAMES, View};

use super::Plot;
use super::block::{Block, ChannelMask, MaskRange};
use super::selection::{Form, Selection};
use super::unit::{Unit, median};

const NS_PER_MICROSECOND: f64 = 1000.0;

/// The views of `--views`, or else those of a built-in detector, if the channels are one's.
fn layout(plot: &Plot, block: &Block) -> Result<Option<Layout>> {
    let channels = block.distinct_channels();
    let Some(sizes) = crate::cli::view_sizes(&plot.views)? else {
        return Ok(Layout::recognise(&channels));
    };
    // A frame with few of a built-in detector's channels is not recognised, but can be numbered.
    let built_in = || Layout::candidates(&channels).into_iter().find(|own| own.sizes == sizes);
    let layout = Layout::with_sizes(&channels, sizes).or_else(|error| built_in().ok_or(error));
    layout.map(Some).with_context(|| format!("{:?}", plot.file))
}

/// The runs of rows that get one label. Rows with none are in no band.
fn bands(views: &[Option<&View>], label: impl Fn(&View) -> String) -> Vec<Band> {
    let mut bands = Vec::new();
    let mut start = 0;
    let key = |view: &Option<&View>| view.map(|view| (view.anode, label(view)));
    for run in views.chunk_by(|a, b| key(a) == key(b)) {
        bands
            .extend(run[0].map(|view| Band { label: label(view), rows: start..start + run.len() }));
        start += run.len();
    }
    bands
}

/// Each mask, by the selection's rows and columns.
fn masks(block: &Block, selection: &Selection) -> Vec<Mask> {
    let channels = selection.channels();
    let first_tick = block.first_tick + selection.columns.start as i64;
    let column = |tick: i64| (tick - first_tick).clamp(0, selection.columns.len() as i64) as usize;
    let area = |MaskRange { channel, ticks }: &MaskRange| {
        let row = channels.binary_search(channel).ok()?;
        let columns = column(ticks.start)..column(ticks.end);
        (!columns.is_empty()).then(|| match selection.form {
            Form::OneTick => Area { rows: 0..1, columns: row..row + 1 },
            _ => Area { rows: row..row + 1, columns },
        })
    };
    let mask = |mask: &ChannelMask| Mask {
        label: format!("mask: {}", mask.label),
        areas: mask.ranges.iter().filter_map(area).collect(),
    };
    block.masks.iter().map(mask).collect()
}

/// The selected samples, and the sum of the pedestals that were taken off them.
struct Values {
    samples: Vec<f32>,
    pedestal: f32,
}

impl Values {
    fn of(block: &Block, selection: &Selection, unit: Unit) -> Result<Self> {
        let width = selection.columns.len();
        let mut values = Self { samples: vec![0.0; selection.rows.len() * width], pedestal: 0.0 };
        for (out, rows) in values.samples.chunks_exact_mut(width).zip(selection.rows.values()) {
            for &row in rows {
                // From all ticks, since a few selected ones may be mostly pulse.
                let row = block.row(row)?;
                let pedestal = if unit == Unit::Adc { median(row.iter().copied()) } else { 0.0 };
                out.iter_mut()
                    .zip(&row[selection.columns.clone()])
                    .for_each(|(y, x)| *y += x - pedestal);
                values.pedestal += pedestal;
            }
        }
        Ok(values)
    }
}

/// Nothing if the file's clock makes no sense.
fn times(block: &Block, first_tick: i64) -> Option<Times> {
    let start = (block.time + first_tick as f64 * block.tick) / NS_PER_MICROSECOND;
    let step = block.tick / NS_PER_MICROSECOND;
    (start.is_finite() && step > 0.0).then_some(Times { start, step })
}

/// The parts of the title that say which block it is.
fn subject(block: &Block) -> Vec<String> {
    let event = block.name.event.map(|event| format!("event {event}"));
    let tag = (!block.name.tag.is_empty()).then(|| format!("tag {}", block.name.tag));
    event.into_iter().chain(tag).collect()
}

pub(super) fn draw(plot: &Plot, block: &Block) -> Result<Vec<u8>> {
    let range = plot.range()?;
    let selection = Selection::of(plot, block)?;
    let channels = selection.channels();
    let first_tick = block.first_tick + selection.columns.start as i64;

    let named_unit = plot.unit.as_deref().and_then(Unit::named);
    let unit = named_unit.unwrap_or(Unit::guess(block.name.tag, block.samples.as_slice()?));
    let own_label = plot.unit.as_deref().filter(|_| named_unit.is_none());
    let Values { samples: values, pedestal } = Values::of(block, &selection, unit)?;
    let values = &values;
    let mut annotations = Annotations {
        unit: own_label.unwrap_or(unit.label()).into(),
        masks: masks(block, &selection),
        ..Annotations::default()
    };

    let layout = layout(plot, block)?;
    let views: Vec<_> = channels.iter().map(|&channel| layout.as_ref()?.view_of(channel)).collect();
    let mut anodes = bands(&views, |view| format!("anode {}", view.anode));
    let mut subject = subject(block);
    if anodes.len() == 1 {
        subject.push(anodes.remove(0).label);
    }
    if selection.form == Form::Waveform {
        subject.extend(views[0].map(|view| format!("view {}", NAMES[view.index])));
        subject.push(format!("channel {}", channels[0]));
        subject.extend((unit == Unit::Adc).then(|| format!("less its pedestal of {pedestal}")));
    } else {
        subject.extend((selection.form == Form::OneTick).then(|| format!("tick {first_tick}")));
        subject.extend((unit == Unit::Adc).then(|| "less each channel's pedestal".into()));
    }
    let title = plot.title(&subject.join(", "));

    let channel_axis =
        Axis { label: "channel".into(), start: channels[0].into(), len: channels.len() };
    let tick_axis =
        Axis { label: "tick".into(), start: first_tick as f64, len: selection.columns.len() };
    match selection.form {
        Form::EventDisplay => {
            annotations.bands = bands(&views, |view| NAMES[view.index].into());
            annotations.outer_bands = anodes;
            annotations.coordinates = Some(channels);
            annotations.times = times(block, first_tick);
            let axes = [channel_axis, tick_axis];
            Picture { title, values, axes, range, sparse: true }.annotated_png(&annotations)
        }
        Form::Waveform => {
            annotations.times = times(block, first_tick);
            Line { title, values, axis: tick_axis, range }.png(&annotations)
        }
        Form::OneTick => {
            annotations.coordinates = Some(channels);
            Line { title, values, axis: channel_axis, range }.png(&annotations)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_view_of_two_anodes_is_two_bands() {
        let layout = Layout::recognise(&Vec::from_iter(0..5120)).unwrap();
        let views = [798, 799, 2560, 3360, 9999].map(|channel| layout.view_of(channel));
        let band = |label: &str, rows| Band { label: label.into(), rows };
        assert_eq!(
            bands(&views, |view| NAMES[view.index].into()),
            [band("U", 0..2), band("U", 2..3), band("V", 3..4)]
        );
    }
}
