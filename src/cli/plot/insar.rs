//! Draws one pixel's time series, and a stack's network of pairs.

use anyhow::{Context as _, Result, bail};
use wcflow_core::Context;
use wcflow_insar::series::figures::{self, MapFacts};
use wcflow_report::plot::{Chart, Curve, Style};

use super::Plot;

pub(super) fn draw_pixel(plot: &Plot, cx: &Context) -> Result<Vec<u8>> {
    let path = &plot.file;
    let &[y, x] = &plot.pixel[..] else {
        bail!("--pixel is {:?}; expected ROW,COLUMN", plot.pixel)
    };
    let facts = MapFacts::read(path, cx).filter(|facts| facts.kind == "timeseries");
    let facts =
        facts.with_context(|| format!("--pixel needs a time series, and {path:?} is not one"))?;
    let series = facts.series([y, x], cx)?;
    let velocity = MapFacts::read(&path.with_file_name("velocity.h5"), cx);
    let fit = velocity.map(|velocity| velocity.fit(&facts, [y, x], cx)).transpose()?;
    let unit = plot.unit.clone().or(facts.unit("timeseries")).unwrap_or_default();
    let chart = Chart {
        title: plot.title(&format!("row {y}, column {x}")),
        labels: ["year".into(), unit],
        curves: vec![
            Curve { label: "series".into(), style: Style::Dots, points: series },
            Curve {
                label: "fit in velocity.h5".into(),
                style: Style::Line,
                points: fit.unwrap_or_default(),
            },
        ],
        range: plot.range()?,
    };
    chart.png()
}

pub(super) fn draw_network(plot: &Plot, cx: &Context) -> Result<Vec<u8>> {
    let pairs = figures::network(&plot.file, cx)?;
    let ends = |is_kept| {
        Vec::from_iter(pairs.iter().filter(|pair| pair.1 == is_kept).flat_map(|pair| pair.0))
    };
    let chart = Chart {
        title: plot.title(&format!("{} of {} pairs kept", ends(true).len() / 2, pairs.len())),
        labels: ["year".into(), "perpendicular baseline (m)".into()],
        curves: vec![
            Curve { label: "kept".into(), style: Style::Segments, points: ends(true) },
            Curve { label: "dropped".into(), style: Style::Segments, points: ends(false) },
            Curve {
                label: "dates".into(),
                style: Style::Dots,
                points: [ends(true), ends(false)].concat(),
            },
        ],
        range: plot.range()?,
    };
    chart.png()
}
