//! Marks and names the sides of a plot.

use super::canvas::{Anchor, Canvas, Rectangle};
use super::{Axis, Times, ticks};

/// The room that the labels need on each side of a plot, in pixels.
pub(super) const LEFT_MARGIN: usize = 96;
pub(super) const BOTTOM_MARGIN: usize = 58;
const TITLE_HEIGHT: usize = 44;
const TIME_AXIS_HEIGHT: usize = 46;

const MARK_LENGTH: usize = 5;
/// The least distance between the labels of a vertical axis.
const LINE_HEIGHT: usize = 20;

pub(super) fn top_margin(times: Option<Times>) -> usize {
    TITLE_HEIGHT + times.map_or(0, |_| TIME_AXIS_HEIGHT)
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Left,
    Right,
    Top,
    Bottom,
}

pub(super) struct Mark {
    /// From 0 at the left or the top, to 1.
    place: f64,
    label: String,
}

/// The marks of values that rise from the bottom to the top.
pub(super) fn value_marks([low, high]: [f64; 2]) -> Vec<Mark> {
    let mark = |(value, label)| Mark { place: (high - value) / (high - low), label };
    ticks(low, high).into_iter().map(mark).collect()
}

/// The marks of values that rise from the left to the right.
pub(super) fn rising_marks(range: [f64; 2]) -> Vec<Mark> {
    value_marks(range).into_iter().map(|mark| Mark { place: 1.0 - mark.place, ..mark }).collect()
}

/// The middle of an element.
fn place(index: f64, len: usize) -> f64 {
    (index + 0.5) / len as f64
}

/// The marks at round values of a scale; see [`Annotations::scales`](super::Annotations::scales).
pub(super) fn scale_marks(values: &[f64]) -> Vec<Mark> {
    let mut marks = Vec::new();
    let mut first = 0;
    for run in values.split(|value| value.is_nan()) {
        if let &[start, .., end] = run {
            let index = |value: f64| {
                first as f64 + (value - start) / (end - start) * (run.len() - 1) as f64
            };
            let mark = |(value, label)| Mark { place: place(index(value), values.len()), label };
            marks.extend(ticks(start.min(end), start.max(end)).into_iter().map(mark));
        }
        first += run.len() + 1;
    }
    marks
}

/// The marks of an axis' elements, the more important first.
pub(super) fn element_marks(axis: &Axis, coordinates: Option<&[i32]>) -> Vec<Mark> {
    let round = |start: f64, len: usize| {
        let values = ticks(start, start + (len as f64 - 1.0).max(0.9)).into_iter();
        // Adding zero turns -0 into 0.
        values.map(|(value, _)| value + 0.0).filter(|value| value.fract() == 0.0)
    };
    let mark =
        |index: f64, value: f64| Mark { place: place(index, axis.len), label: value.to_string() };
    let Some(coordinates) = coordinates else {
        return round(axis.start, axis.len).map(|value| mark(value - axis.start, value)).collect();
    };

    // The start of each run shows the jump to it. Long runs also get round values.
    let mut marks = Vec::new();
    let mut inner_marks = Vec::new();
    let runs: Vec<_> = coordinates.chunk_by(|a, b| a.checked_add(1) == Some(*b)).collect();
    let step = round(0.0, axis.len).nth(1).unwrap_or(1.0) as i32;
    let mut first = 0;
    for run in &runs {
        let rows = (first..).zip(*run).map(|(row, &value)| (row as f64, value));
        for (row, value) in rows {
            if value % step == 0 {
                inner_marks.push(mark(row, value.into()));
            }
        }
        if runs.len() > 1 {
            marks.push(mark(first as f64, run[0].into()));
        }
        first += run.len();
    }
    marks.extend(inner_marks);
    marks
}

/// Draws the marks, without those whose label would touch an earlier one.
pub(super) fn draw(canvas: &mut Canvas, area: Rectangle, side: Side, marks: &[Mark], name: &str) {
    let is_vertical = matches!(side, Side::Left | Side::Right);
    let length = if is_vertical { area.height } else { area.width };
    let widest = marks.iter().map(|mark| canvas.text_width(&mark.label)).max().unwrap_or(0);
    let spacing = if is_vertical { LINE_HEIGHT } else { widest + 12 };
    let mut taken: Vec<usize> = Vec::new();
    for Mark { place, label } in marks {
        let at = ((place * length as f64) as usize).min(length - 1);
        if taken.iter().any(|other| other.abs_diff(at) < spacing) {
            continue;
        }
        taken.push(at);
        let x = area.left + at;
        let y = area.top + at;
        match side {
            Side::Left => {
                canvas.horizontal(area.left - 1 - MARK_LENGTH, y, MARK_LENGTH);
                canvas.text(label, area.left - 10, y, Anchor::End);
            }
            Side::Right => {
                canvas.horizontal(area.right() + 1, y, MARK_LENGTH);
                canvas.text(label, area.right() + 10, y, Anchor::Start);
            }
            Side::Top => {
                canvas.vertical(x, area.top - 1 - MARK_LENGTH, MARK_LENGTH);
                canvas.text(label, x, area.top - 17, Anchor::Middle);
            }
            Side::Bottom => {
                canvas.vertical(x, area.bottom() + 1, MARK_LENGTH);
                canvas.text(label, x, area.bottom() + 17, Anchor::Middle);
            }
        }
    }

    let x = area.left + area.width / 2;
    let y = area.top + area.height / 2;
    match side {
        Side::Left => {
            canvas.text(name, area.left.saturating_sub(widest + 28).max(9), y, Anchor::Upward)
        }
        Side::Right => canvas.text(name, area.right() + widest + 26, y, Anchor::Upward),
        Side::Top => canvas.text(name, x, area.top - 39, Anchor::Middle),
        Side::Bottom => canvas.text(name, x, area.bottom() + 40, Anchor::Middle),
    }
}

fn time_marks(Times { start, step }: Times, len: usize) -> Vec<Mark> {
    let mark = |(time, label)| Mark { place: place((time - start) / step, len), label };
    ticks(start - 0.5 * step, start + (len as f64 - 0.5) * step).into_iter().map(mark).collect()
}

/// Draws the time of `len` columns above the area.
pub(super) fn draw_times(canvas: &mut Canvas, area: Rectangle, times: Option<Times>, len: usize) {
    if let Some(times) = times {
        draw(canvas, area, Side::Top, &time_marks(times, len), "time (µs)");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each label, with the element that it marks.
    fn shown(marks: &[Mark], len: usize) -> String {
        let show = |mark: &Mark| format!("{}@{:.0}", mark.label, mark.place * len as f64 - 0.5);
        marks.iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn rows_with_a_gap_get_their_own_numbers() {
        let channels: Vec<_> = (5..55).chain(1003..1053).collect();
        let axis = Axis { label: String::new(), start: 0.0, len: 100 };
        let marks = element_marks(&axis, Some(&channels));
        assert_eq!(shown(&marks, 100), "5@0 1003@50 20@15 40@35 1020@67 1040@87");
    }

    #[test]
    fn times_mark_the_columns_that_have_them() {
        let marks = time_marks(Times { start: -260.0, step: 0.5 }, 500);
        assert_eq!(shown(&marks, 500), "-250@20 -200@120 -150@220 -100@320 -50@420");
    }
}
