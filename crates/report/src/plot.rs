//! Draws a two-dimensional array as a PNG, with axes and a colour bar.

use std::convert::Infallible;

use anyhow::{Result, ensure};
use embedded_graphics::mono_font::MonoTextStyle;
use embedded_graphics::mono_font::iso_8859_1::FONT_8X13;
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{PrimitiveStyle, Rectangle};
use embedded_graphics::text::{Alignment, Text};

/// One axis: its name, and the coordinate of its first element. Elements are 1 apart.
pub struct Axis {
    /// Its name.
    pub label: String,
    /// The coordinate of its first element.
    pub start: f64,
    /// The number of elements.
    pub len: usize,
}

/// What to draw.
pub struct Picture<'a> {
    /// The line above it.
    pub title: String,
    /// Row-major.
    pub values: &'a [f32],
    /// Down, then across.
    pub axes: [Axis; 2],
    /// The values at the ends of the colour bar, in place of those chosen from the data.
    pub range: Option<[f64; 2]>,
    /// Whether it is an event display: zero is white, and a pixel shows the strongest sample in it,
    /// so that thin tracks survive.
    pub sparse: bool,
}

const MOST: [usize; 2] = [800, 1200];
/// Above, left, below and right of the image.
const MARGINS: [usize; 4] = [52, 72, 52, 120];
const NOT_A_NUMBER: Rgb888 = Rgb888::new(160, 160, 160);

/// Round values from `low` to `high`, with their labels.
pub(crate) fn ticks(low: f64, high: f64) -> Vec<(f64, String)> {
    let rough = (high - low) / 8.0;
    let power = rough.log10().floor();
    let step = [1.0, 2.0, 5.0, 10.0]
        .map(|n| n * 10f64.powf(power))
        .into_iter()
        .find(|&step| step >= rough);
    let Some(step) = step.filter(|step| step.is_normal()) else { return Vec::new() };
    let label = |value: f64| match step.log10().floor() {
        _ if value == 0.0 => "0".into(),
        power @ -4.0..6.0 => format!("{value:.*}", (-power).max(0.0) as usize),
        power => {
            format!("{value:.*e}", (value.abs().log10().floor() - power).clamp(0.0, 6.0) as usize)
        }
    };
    let values = (0..12).map(|index| ((low / step).ceil() + f64::from(index)) * step);
    values.filter(|&value| value <= high).map(|value| (value, label(value))).collect()
}

struct Scale {
    range: [f64; 2],
    gradient: colorous::Gradient,
    reversed: bool,
}

impl Scale {
    /// Leaves out the most extreme half per cent at each end, and centres signed data on zero.
    fn of(picture: &Picture) -> Self {
        let counts = |x: &&f32| x.is_finite() && (**x != 0.0 || !picture.sparse);
        let sample = picture.values.iter().filter(counts).step_by((picture.values.len() >> 22) | 1);
        let mut sample: Vec<_> = sample.map(|&x| f64::from(x)).collect();
        sample.sort_unstable_by(f64::total_cmp);
        let at = |share: f64| {
            sample
                .get((share * (sample.len() as f64 - 1.0)).round() as usize)
                .copied()
                .unwrap_or(0.0)
        };
        let [low, high] = [[0.005, 0.995], [0.0, 1.0]]
            .into_iter()
            .map(|ends| ends.map(at))
            .find(|[a, b]| a < b)
            .unwrap_or([at(0.0), at(0.0) + 1.0]);
        let (signed, most) =
            (low < 0.0 && high > 0.0 && (-low).min(high) > 0.05 * (-low).max(high), high.max(-low));
        let range = picture.range.unwrap_or(match (signed, picture.sparse && high > 0.0) {
            (true, _) => [-most, most],
            (false, true) => [0.0, high],
            (false, false) => [low, high],
        });
        let (gradient, reversed) = match range {
            [low, high] if low == -high => (colorous::RED_BLUE, true),
            _ if picture.sparse => (colorous::INFERNO, true),
            _ => (colorous::VIRIDIS, false),
        };
        Self { range, gradient, reversed }
    }

    fn colour(&self, value: f64) -> Rgb888 {
        let share = ((value - self.range[0]) / (self.range[1] - self.range[0])).clamp(0.0, 1.0);
        let colour = self.gradient.eval_continuous(if self.reversed { 1.0 - share } else { share });
        if value.is_nan() { NOT_A_NUMBER } else { Rgb888::new(colour.r, colour.g, colour.b) }
    }
}

struct Canvas {
    size: Size,
    pixels: Vec<[u8; 3]>,
}

impl OriginDimensions for Canvas {
    fn size(&self) -> Size {
        self.size
    }
}

impl DrawTarget for Canvas {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(
        &mut self,
        pixels: I,
    ) -> Result<(), Infallible> {
        let area = self.bounding_box();
        for Pixel(at, colour) in pixels.into_iter().filter(|pixel| area.contains(pixel.0)) {
            self.pixels[at.y as usize * self.size.width as usize + at.x as usize] =
                [colour.r(), colour.g(), colour.b()];
        }
        Ok(())
    }
}

fn rectangle(x: usize, y: usize, width: usize, height: usize) -> Rectangle {
    Rectangle::new(Point::new(x as i32, y as i32), Size::new(width as u32, height as u32))
}

impl Canvas {
    fn text(&mut self, text: &str, x: usize, y: usize, alignment: Alignment) {
        let (text, style) = (crate::printable(text), MonoTextStyle::new(&FONT_8X13, Rgb888::BLACK));
        let Ok(_) =
            Text::with_alignment(&text, Point::new(x as i32, y as i32 + 4), style, alignment)
                .draw(self);
    }

    fn mark(&mut self, area: Rectangle) {
        let Ok(()) = self.fill_solid(&area, Rgb888::BLACK);
    }

    fn framed(&mut self, area: Rectangle, colours: impl Iterator<Item = Rgb888>) {
        let Ok(()) = self.fill_contiguous(&area, colours);
        let Ok(()) =
            area.offset(1).into_styled(PrimitiveStyle::with_stroke(Rgb888::BLACK, 1)).draw(self);
    }
}

impl Picture<'_> {
    /// Square elements where the array's shape allows it.
    fn size(&self) -> [usize; 2] {
        let lengths = [0, 1].map(|axis| self.axes[axis].len as f64);
        let zoom = (MOST[0] as f64 / lengths[0]).min(MOST[1] as f64 / lengths[1]);
        if self.sparse { MOST } else { lengths.map(|len| ((len * zoom) as usize).max(300)) }
    }

    fn pixel(&self, at: [usize; 2], size: [usize; 2]) -> f64 {
        let [rows, columns] = [0, 1].map(|axis| {
            let start = at[axis] * self.axes[axis].len / size[axis];
            start..((at[axis] + 1) * self.axes[axis].len / size[axis]).max(start + 1)
        });
        let samples = rows.flat_map(|row| &self.values[row * self.axes[1].len..][columns.clone()]);
        let samples = samples.map(|&x| f64::from(x)).filter(|x| !x.is_nan());
        if self.sparse {
            return samples.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(f64::NAN);
        }
        let (sum, count) = samples.fold((0.0, 0.0), |(sum, count), x| (sum + x, count + 1.0));
        sum / count
    }

    /// The PNG file's bytes.
    pub fn png(&self) -> Result<Vec<u8>> {
        ensure!(!self.values.is_empty(), "the array is empty");
        ensure!(self.range.is_none_or(|[low, high]| low < high), "the colour range must rise");
        let (size @ [height, width], [top, left, bottom, right], scale) =
            (self.size(), MARGINS, Scale::of(self));
        let whole = rectangle(0, 0, left + width + right, top + height + bottom).size;
        let mut canvas =
            Canvas { size: whole, pixels: vec![[255; 3]; (whole.width * whole.height) as usize] };

        let values =
            (0..height * width).map(|index| self.pixel([index / width, index % width], size));
        let colour = |value: f64| {
            if self.sparse && value == 0.0 { Rgb888::WHITE } else { scale.colour(value) }
        };
        canvas.framed(rectangle(left, top, width, height), values.map(colour));
        canvas.text(&self.title, left, 16, Alignment::Left);
        canvas.text(&self.axes[0].label, 8, top - 14, Alignment::Left);
        canvas.text(&self.axes[1].label, left + width / 2, top + height + 36, Alignment::Center);
        for (axis, Axis { start, len, .. }) in self.axes.iter().enumerate() {
            let whole = ticks(*start, start + (*len as f64 - 1.0).max(0.9))
                .into_iter()
                .filter(|tick| tick.0.fract() == 0.0);
            for (value, _) in whole {
                let (at, label) = (
                    ((value - start + 0.5) / *len as f64 * size[axis] as f64) as usize,
                    (value + 0.0).to_string(),
                );
                if axis == 0 {
                    canvas.mark(rectangle(left - 6, top + at, 5, 1));
                    canvas.text(&label, left - 9, top + at, Alignment::Right);
                } else {
                    canvas.mark(rectangle(left + at, top + height + 1, 1, 5));
                    canvas.text(&label, left + at, top + height + 16, Alignment::Center);
                }
            }
        }

        let (bar, [low, high]) = (left + width + 16, scale.range);
        let level = |index: usize| {
            scale.colour(high - (high - low) * (index / 18) as f64 / (height - 1) as f64)
        };
        canvas.framed(rectangle(bar, top, 18, height), (0..18 * height).map(level));
        for (value, label) in ticks(low, high) {
            let y = top + ((high - value) / (high - low) * (height - 1) as f64) as usize;
            canvas.mark(rectangle(bar + 19, y, 4, 1));
            canvas.text(&label, bar + 26, y, Alignment::Left);
        }

        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, whole.width, whole.height);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(canvas.pixels.as_flattened())?;
        writer.finish()?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picture(values: &[f32], columns: usize, sparse: bool) -> Picture<'_> {
        let axes = [values.len() / columns, columns].map(|len| Axis {
            label: String::new(),
            start: 0.0,
            len,
        });
        Picture { title: String::new(), values, axes, range: None, sparse }
    }

    #[test]
    fn ticks_are_round() {
        let labels = |low, high| {
            ticks(low, high).into_iter().map(|tick| tick.1).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(labels(-0.05, 0.7), "0 0.1 0.2 0.3 0.4 0.5 0.6");
        assert_eq!(labels(0.0, 2559.0), "0 500 1000 1500 2000 2500");
        assert_eq!(labels(0.0, 3.1e-9), "0 5e-10 1.0e-9 1.5e-9 2.0e-9 2.5e-9 3.0e-9");
        assert_eq!(labels(1.0, 1.0), "");
    }

    #[test]
    fn the_scale_ignores_outliers_and_centres_signed_data() {
        let mut values: Vec<_> = (0..1000).map(|index| (index % 10 - 3) as f32).collect();
        (values[0], values[1]) = (1e30, f32::NAN);
        assert_eq!(Scale::of(&picture(&values, 10, false)).range, [-6.0, 6.0]);
        assert!(picture(&[f32::NAN], 1, false).png().is_ok());
    }

    #[test]
    fn one_strong_sample_survives_in_an_event_display() {
        let mut values = vec![0.0; 6000];
        values[3001] = -7.0;
        assert_eq!(picture(&values, 6000, true).pixel([0, 600], MOST), -7.0);
    }
}
