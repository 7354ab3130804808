//! Raw rasters of floats, described by an ENVI or an ISCE header.

mod header;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub use header::{Header, Interleave};
use wcflow_core::listed;
use wcflow_core::prelude::*;

/// The most bytes in one read, unless a line is longer.
const PIECE: usize = 1 << 20;

/// The first band of a raster file.
pub struct Raster {
    path: PathBuf,
    file: File,
    header: Header,
}

fn find_header(path: &Path, cx: &Context) -> Result<Header> {
    let is_header = |ending: &str| path.extension().is_some_and(|own| own == ending);
    ensure!(
        !["hdr", "xml", "vrt"].into_iter().any(is_header),
        "{path:?} is a header; name the data file"
    );
    let mut names = vec![
        path.with_added_extension("hdr"),
        path.with_extension("hdr"),
        path.with_added_extension("xml"),
    ];
    names.dedup();
    let name = names.iter().find(|name| cx.files().is_file(name)).with_context(|| {
        let tried = listed(names.iter().map(|name| format!("{name:?}")));
        format!("{path:?} has no header; looked for {tried}")
    })?;
    let text = crate::text::read(name, cx)?;
    let is_isce = name.extension().is_some_and(|ending| ending == "xml");
    let header = if is_isce { Header::isce(&text) } else { Header::envi(&text) };
    header.with_context(|| format!("{name:?}"))
}

impl Raster {
    /// Opens the data file, whose header is `x.off.hdr`, `x.hdr` or `x.off.xml`.
    pub fn open(path: &Path, cx: &Context) -> Result<Self> {
        let file = cx.open(path)?;
        let header = find_header(path, cx)?;
        let Header { lines, samples, bands, dtype, offset, .. } = header;
        let size = Array::size_of(dtype, &[bands, lines, samples]);
        let needed = (size.with_context(|| format!("{path:?}"))? as u64).saturating_add(offset);
        let there = file.metadata().with_context(|| format!("cannot read {path:?}"))?.len();
        ensure!(there >= needed, "{path:?} is cut short: {there} bytes; its header says {needed}");
        // A wrong type, band count or offset in the header shows only here.
        ensure!(
            there == needed,
            "{path:?} is too long: {there} bytes; its header says {needed}, for {bands} x {lines} x \
             {samples} {dtype} after {offset} bytes"
        );
        Ok(Self { path: path.into(), file, header })
    }

    /// What its header says.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Reads these lines, in this order.
    pub fn read_lines(&self, lines: &[usize], cx: &Context) -> Result<Array> {
        let Header { samples, bands, dtype, offset, swapped, interleave, .. } = self.header;
        if let Some(line) = lines.iter().find(|&&line| line >= self.header.lines) {
            bail!("{:?} has no line {line}", self.path);
        }
        let element = dtype.size();
        let len = samples * dtype.size();
        let step = if interleave == Interleave::Bsq { len } else { len * bands };
        let mut array = Array::blank(dtype, &[lines.len(), samples])?;
        let mut rest = array.bytes_mut()?;
        let mut pieces = Vec::new();
        let most = if step == len { (PIECE / len).max(1) } else { 1 };
        for run in lines.chunk_by(|a, b| a + 1 == *b).flat_map(|run| run.chunks(most)) {
            let piece = rest.split_off_mut(..run.len() * len).context("too few lines")?;
            pieces.push((piece, offset + (run[0] * step) as u64));
        }
        let read = |(piece, at): (&mut [u8], u64)| {
            if interleave == Interleave::Bip && bands > 1 {
                let mut pixels = vec![0; step];
                self.file.read_exact_at(&mut pixels, at)?;
                let pairs = piece.chunks_exact_mut(element).zip(pixels.chunks(element * bands));
                pairs.for_each(|(first, pixel)| first.copy_from_slice(&pixel[..element]));
            } else {
                self.file.read_exact_at(piece, at)?;
            }
            if swapped {
                piece.chunks_exact_mut(element).for_each(<[u8]>::reverse);
            }
            Ok(())
        };
        let done: std::io::Result<()> = cx.collect(pieces, read).into_iter().collect();
        done.with_context(|| format!("cannot read {:?}", self.path))?;
        Ok(array)
    }
}
