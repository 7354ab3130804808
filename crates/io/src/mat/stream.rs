//! The bytes of one variable of a version 5 file, inflated as they are read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::bufread::ZlibDecoder;
use wcflow_core::prelude::*;

/// Up to this many plain bytes are read through, since they may be in the buffer.
const NEAR: u64 = 1 << 13;

/// Where a variable lies in its file.
#[derive(Clone)]
pub(super) struct Variable {
    pub file: Arc<File>,
    pub bytes: Range<u64>,
    pub is_packed: bool,
}

impl Read for Variable {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.end.saturating_sub(self.bytes.start).min(out.len() as u64);
        let len = self.file.read_at(&mut out[..len as usize], self.bytes.start)?;
        self.bytes.start += len as u64;
        Ok(len)
    }
}

/// Reads a variable's plain bytes. Going back in a packed one starts it afresh.
pub(super) struct Cursor {
    variable: Variable,
    reader: Box<dyn BufRead + Send>,
    at: u64,
}

fn explained(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!("it is cut short"),
        ErrorKind::InvalidInput | ErrorKind::InvalidData => anyhow!("it is damaged: {error}"),
        _ => error.into(),
    }
}

impl Cursor {
    pub fn new(variable: &Variable) -> Self {
        Self::near(variable, 0)
    }

    /// At `at`, or as near before it as can be reached without reading.
    fn near(variable: &Variable, at: u64) -> Self {
        let mut bytes = variable.clone();
        let at = if variable.is_packed { 0 } else { at };
        bytes.bytes.start += at;
        let reader: Box<dyn BufRead + Send> = match variable.is_packed {
            true => Box::new(BufReader::new(ZlibDecoder::new(BufReader::new(bytes)))),
            false => Box::new(BufReader::new(bytes)),
        };
        Self { variable: variable.clone(), reader, at }
    }

    pub fn variable(&self) -> &Variable {
        &self.variable
    }

    pub fn read_at(&mut self, at: u64, out: &mut [u8]) -> Result<()> {
        if at < self.at || (!self.variable.is_packed && at > self.at + NEAR) {
            *self = Self::near(&self.variable, at);
        }
        let mut between = (&mut self.reader).take(at - self.at);
        // An error leaves the place unknown.
        self.at = u64::MAX;
        io::copy(&mut between, &mut io::sink()).map_err(explained)?;
        self.reader.read_exact(out).map_err(explained)?;
        self.at = at + out.len() as u64;
        Ok(())
    }

    /// Reads a packed variable to its end, where its checksum is.
    pub fn verify(mut self) -> Result<()> {
        if self.variable.is_packed {
            io::copy(&mut self.reader, &mut io::sink()).map_err(explained)?;
        }
        Ok(())
    }
}
