//! Pixels to draw rectangles and text on. What falls outside is dropped.

use anyhow::Result;

use super::font::Fonts;

pub(super) type Colour = [u8; 3];

pub(super) const BLACK: Colour = [0; 3];
pub(super) const WHITE: Colour = [255; 3];

/// The heights of text, in pixels.
const TEXT_SIZE: f32 = 17.0;
const TITLE_SIZE: f32 = 20.0;
/// From the middle of a digit to its baseline, as a share of the text's height.
const MIDDLE_TO_BASELINE: f32 = 0.32;

#[derive(Clone, Copy)]
pub(super) struct Rectangle {
    pub left: usize,
    pub top: usize,
    pub width: usize,
    pub height: usize,
}

impl Rectangle {
    /// One past its last column.
    pub fn right(self) -> usize {
        self.left + self.width
    }

    /// One past its last row.
    pub fn bottom(self) -> usize {
        self.top + self.height
    }
}

/// How text lies about its point, which is always halfway up its digits.
#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Start,
    Middle,
    End,
    /// Centred, and read from the bottom up.
    Upward,
}

pub(super) struct Canvas {
    width: usize,
    height: usize,
    pixels: Vec<Colour>,
    fonts: Fonts,
}

fn mix(pixel: &mut Colour, colour: Colour, opacity: f32) {
    for (old, new) in pixel.iter_mut().zip(colour) {
        *old = (f32::from(*old) * (1.0 - opacity) + f32::from(new) * opacity).round() as u8;
    }
}

impl Canvas {
    pub fn new(width: usize, height: usize) -> Result<Self> {
        Ok(Self { width, height, pixels: vec![WHITE; width * height], fonts: Fonts::load()? })
    }

    pub fn blend(&mut self, x: usize, y: usize, colour: Colour, opacity: f32) {
        if x < self.width && y < self.height {
            mix(&mut self.pixels[y * self.width + x], colour, opacity);
        }
    }

    pub fn fill(&mut self, area: Rectangle, colour: Colour, opacity: f32) {
        for y in area.top..area.bottom() {
            (area.left..area.right()).for_each(|x| self.blend(x, y, colour, opacity));
        }
    }

    /// Colours each pixel of the area by its row and column there.
    pub fn paint(&mut self, area: Rectangle, colour: impl Fn(usize, usize) -> Colour) {
        for row in 0..area.height {
            for column in 0..area.width {
                self.blend(area.left + column, area.top + row, colour(row, column), 1.0);
            }
        }
    }

    pub fn horizontal(&mut self, left: usize, y: usize, width: usize) {
        self.fill(Rectangle { left, top: y, width, height: 1 }, BLACK, 1.0);
    }

    pub fn vertical(&mut self, x: usize, top: usize, height: usize) {
        self.fill(Rectangle { left: x, top, width: 1, height }, BLACK, 1.0);
    }

    /// Draws a line just outside the area.
    pub fn outline(&mut self, area: Rectangle) {
        self.horizontal(area.left - 1, area.top - 1, area.width + 2);
        self.horizontal(area.left - 1, area.bottom(), area.width + 2);
        self.vertical(area.left - 1, area.top, area.height);
        self.vertical(area.right(), area.top, area.height);
    }

    pub fn text_width(&self, text: &str) -> usize {
        self.fonts.width(text, TEXT_SIZE)
    }

    pub fn text(&mut self, text: &str, x: usize, y: usize, anchor: Anchor) {
        self.sized_text(text, TEXT_SIZE, x, y, anchor);
    }

    /// Writes along the top, from `left` if there is room, and smaller if that makes it fit.
    pub fn title(&mut self, text: &str, left: usize) {
        const MARGIN: usize = 8;
        let room = self.width - 2 * MARGIN;
        let wanted = self.fonts.width(text, TITLE_SIZE).max(1);
        let size = TITLE_SIZE * (room as f32 / wanted as f32).clamp(0.6, 1.0);
        let left = left.min(MARGIN + room.saturating_sub(wanted));
        self.sized_text(text, size, left, 20, Anchor::Start);
    }

    fn sized_text(&mut self, text: &str, size: f32, x: usize, y: usize, anchor: Anchor) {
        let length = self.fonts.width(text, size) as i32;
        let baseline = (MIDDLE_TO_BASELINE * size).round() as i32;
        self.fonts.draw(text, size, |along, down, opacity| {
            let down = down + baseline;
            let [right, down] = match anchor {
                Anchor::Start => [along, down],
                Anchor::Middle => [along - length / 2, down],
                Anchor::End => [along - length, down],
                Anchor::Upward => [down, length / 2 - along],
            };
            let x = x.checked_add_signed(right as isize).filter(|&x| x < self.width);
            let y = y.checked_add_signed(down as isize).filter(|&y| y < self.height);
            if let (Some(x), Some(y)) = (x, y) {
                mix(&mut self.pixels[y * self.width + x], BLACK, opacity);
            }
        });
    }

    /// The PNG file's bytes.
    pub fn png(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.width as u32, self.height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(self.pixels.as_flattened())?;
        writer.finish()?;
        Ok(bytes)
    }
}
