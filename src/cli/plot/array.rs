//! Draws an array that is not a frame.

use std::ops::Range;

use anyhow::Result;
use wcflow_core::{Context, DType, c32};
use wcflow_insar::series::figures::MapFacts;
use wcflow_report::plot::{Annotations, Area, Axis, Line, Mask, Picture};

use super::unit::Unit;
use super::{Plot, slice};
use crate::cli::data_file::{DataFile, Entry};

/// A square round the reference pixel, if that is among the rows and columns drawn.
fn marker(pixel: [usize; 2], drawn: [&Range<usize>; 2]) -> Option<Mask> {
    let reach = drawn[0].len().max(drawn[1].len()) / 150;
    let [rows, columns] = [0, 1].map(|axis| {
        let own = drawn[axis].contains(&pixel[axis]).then(|| pixel[axis] - drawn[axis].start)?;
        Some(own.saturating_sub(reach)..drawn[axis].len().min(own + reach + 1))
    });
    Some(Mask {
        label: "reference pixel".into(),
        areas: vec![Area { rows: rows?, columns: columns? }],
    })
}

pub(super) fn draw(plot: &Plot, entry: &Entry, file: &DataFile, cx: &Context) -> Result<Vec<u8>> {
    let range = plot.range()?;
    let cuts = slice::cuts(&plot.slice, &entry.name, &entry.shape)?;
    let slab: Vec<_> = cuts.iter().map(|cut| cut.range.clone()).collect();
    let mut values = file.read_slab(&entry.name, &slab, cx)?;

    let mut subject = entry.name.clone();
    if cuts.iter().any(|cut| !cut.stays) {
        let words: Vec<_> = cuts.iter().map(|cut| cut.word.as_str()).collect();
        subject += &format!("[{}]", words.join(", "));
    }
    if values.dtype().is_complex() {
        values = values.cast(DType::C32, cx)?.map(cx, |z: c32| z.norm())?;
        subject = format!("|{subject}|");
    }
    let values = values.cast(DType::F32, cx)?;
    let values = values.as_slice()?;
    let title = plot.title(&subject);
    let unit = plot.unit.as_deref().map(|text| Unit::named(text).map_or(text, |unit| unit.label()));
    let facts = MapFacts::read(file.path, cx);
    let unit = unit.map(String::from).or_else(|| facts.as_ref()?.unit(&entry.name));
    let mut annotations = Annotations { unit: unit.unwrap_or_default(), ..Default::default() };
    if let (Some(facts), [.., rows, columns], &[.., length, width]) =
        (facts, &cuts[..], &entry.shape[..])
    {
        let pixel = facts.reference_pixel([length, width]).filter(|_| rows.stays && columns.stays);
        annotations
            .masks
            .extend(pixel.and_then(|pixel| marker(pixel, [&rows.range, &columns.range])));
    }

    let drawn = cuts.iter().enumerate().filter(|(_, cut)| cut.stays);
    let axes = drawn.map(|(axis, cut)| Axis {
        label: format!("axis {axis}"),
        start: cut.range.start as f64,
        len: cut.range.len(),
    });
    match <[Axis; 2]>::try_from(Vec::from_iter(axes)) {
        Ok(axes) => {
            Picture { title, values, axes, range, sparse: false }.annotated_png(&annotations)
        }
        Err(mut only) => Line { title, values, axis: only.remove(0), range }.png(&annotations),
    }
}
