//! Turns text into shades of pixels, in fonts that are built into the program.

use ab_glyph::{Font as _, FontRef, Glyph, ScaleFont as _, point};
use anyhow::Result;

/// The font is light, so partly covered pixels are darkened to keep small text black.
const GAMMA: f32 = 0.6;

/// Ubuntu, and for the characters that it lacks, such as arrows, Hack.
pub(super) struct Fonts([FontRef<'static>; 2]);

/// A glyph at its place in a line.
struct Placed<'a> {
    font: &'a FontRef<'static>,
    glyph: Glyph,
    /// Where the next one starts.
    end: f32,
}

impl Fonts {
    pub fn load() -> Result<Self> {
        Ok(Self([
            FontRef::try_from_slice(epaint_default_fonts::UBUNTU_LIGHT)?,
            FontRef::try_from_slice(epaint_default_fonts::HACK_REGULAR)?,
        ]))
    }

    fn font_for(&self, character: char) -> Option<&FontRef<'static>> {
        self.0.iter().find(|font| font.glyph_id(character).0 != 0)
    }

    fn lay_out(&self, text: &str, size: f32) -> Vec<Placed<'_>> {
        let mut line: Vec<Placed> = Vec::new();
        for character in crate::printable(text).chars() {
            // An empty box would hide which character it was.
            let spelled: Vec<_> = match self.font_for(character) {
                Some(_) => vec![character],
                None => character.escape_unicode().collect(),
            };
            for character in spelled {
                let font = self.font_for(character).unwrap_or(&self.0[0]);
                let scaled = font.as_scaled(size);
                let id = font.glyph_id(character);
                let start = line.last().map_or(0.0, |last| {
                    let same_font = std::ptr::eq(last.font, font);
                    last.end + if same_font { scaled.kern(last.glyph.id, id) } else { 0.0 }
                });
                let glyph = id.with_scale_and_position(size, point(start, 0.0));
                line.push(Placed { font, glyph, end: start + scaled.h_advance(id) });
            }
        }
        line
    }

    /// In pixels.
    pub fn width(&self, text: &str, size: f32) -> usize {
        self.lay_out(text, size).last().map_or(0, |last| last.end.ceil() as usize)
    }

    /// Gives `shade` each inked pixel, right of and below the start of the baseline, and its opacity.
    pub fn draw(&self, text: &str, size: f32, mut shade: impl FnMut(i32, i32, f32)) {
        for Placed { font, glyph, .. } in self.lay_out(text, size) {
            let Some(outline) = font.outline_glyph(glyph) else { continue };
            let corner = outline.px_bounds().min;
            outline.draw(|x, y, coverage| {
                let opacity = coverage.clamp(0.0, 1.0).powf(GAMMA);
                shade(corner.x as i32 + x as i32, corner.y as i32 + y as i32, opacity);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_proportional_smooth_and_not_only_ascii() {
        let fonts = Fonts::load().unwrap();
        assert!(2 * fonts.width("iii", 16.0) < fonts.width("WWW", 16.0));
        assert!("µμéłσЖ−²→".chars().all(|character| fonts.font_for(character).is_some()));
        assert_eq!(fonts.width("水", 16.0), fonts.width("\\u{6c34}", 16.0));

        let mut has_grey = false;
        let mut has_descender = false;
        fonts.draw("µ", 16.0, |_, y, opacity| {
            has_grey |= (0.2..0.8).contains(&opacity);
            has_descender |= y >= 1 && opacity > 0.5;
        });
        assert!(has_grey && has_descender);
    }
}
