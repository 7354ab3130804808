//! Decompresses a file of several compressed streams, with zeros between or after them.
//!
//! Parallel compressors write several streams, and tar pads the last to its block size when it
//! writes to a pipe. The libraries' own readers of several streams refuse that padding.

use std::io::{self, BufRead, Read};

use crate::Codec;

impl Codec {
    /// The compression of a file that starts with these bytes.
    pub(crate) fn of_start(bytes: &[u8]) -> Self {
        match bytes {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'B', b'Z', b'h', ..] => Self::Bzip2,
            [0xfd, b'7', b'z', ..] => Self::Xz,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ => Self::Plain,
        }
    }
}

/// Reads one stream, and no byte past its end.
enum Decoder<R: BufRead> {
    Plain(R),
    Gzip(flate2::bufread::GzDecoder<R>),
    Bzip2(bzip2::bufread::BzDecoder<R>),
    Xz(liblzma::bufread::XzDecoder<R>),
    Zstd(zstd::Decoder<'static, R>),
}

impl<R: BufRead> Decoder<R> {
    fn new(codec: Codec, packed: R) -> io::Result<Self> {
        Ok(match codec {
            Codec::Plain => Self::Plain(packed),
            Codec::Gzip => Self::Gzip(flate2::bufread::GzDecoder::new(packed)),
            Codec::Bzip2 => Self::Bzip2(bzip2::bufread::BzDecoder::new(packed)),
            Codec::Xz => Self::Xz(liblzma::bufread::XzDecoder::new(packed)),
            Codec::Zstd => Self::Zstd(zstd::Decoder::with_buffer(packed)?.single_frame()),
        })
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(reader) => reader.read(buffer),
            Self::Gzip(reader) => reader.read(buffer),
            Self::Bzip2(reader) => reader.read(buffer),
            Self::Xz(reader) => reader.read(buffer),
            Self::Zstd(reader) => reader.read(buffer),
        }
    }

    fn into_inner(self) -> R {
        match self {
            Self::Plain(reader) => reader,
            Self::Gzip(reader) => reader.into_inner(),
            Self::Bzip2(reader) => reader.into_inner(),
            Self::Xz(reader) => reader.into_inner(),
            Self::Zstd(reader) => reader.finish(),
        }
    }
}

/// Passes over zeros, and tells whether anything follows them.
fn skip_zeros(reader: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = reader.fill_buf()?;
        let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
        if zeros == 0 {
            return Ok(!bytes.is_empty());
        }
        reader.consume(zeros);
    }
}

/// The content of all streams of a file, one after another.
pub(crate) struct Streams<R: BufRead> {
    codec: Codec,
    /// `None` after the last stream.
    decoder: Option<Decoder<R>>,
}

impl<R: BufRead> Streams<R> {
    pub fn new(codec: Codec, packed: R) -> io::Result<Self> {
        Ok(Self { codec, decoder: Some(Decoder::new(codec, packed)?) })
    }
}

impl<R: BufRead> Read for Streams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = self.decoder.as_mut().filter(|_| !buffer.is_empty()) {
            if let len @ 1.. = decoder.read(buffer)? {
                return Ok(len);
            }
            if let Some(mut rest) = self.decoder.take().map(Decoder::into_inner)
                && skip_zeros(&mut rest)?
            {
                self.decoder = Some(Decoder::new(self.codec, rest)?);
            }
        }
        Ok(0)
    }
}
