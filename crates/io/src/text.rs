//! Text and JSON files, as editors on any system save them.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use wcflow_core::Lookup;
use wcflow_core::prelude::*;

/// Decodes UTF-8, or UTF-16 with a byte-order mark. Any other byte becomes U+FFFD.
pub fn decode(bytes: Vec<u8>) -> String {
    encoding_rs::UTF_8.decode(&bytes).0.into_owned()
}

/// A file's bytes.
pub fn read_bytes(path: &Path, cx: &Context) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    cx.open(path)?.read_to_end(&mut bytes).with_context(|| format!("cannot read {path:?}"))?;
    if !path.is_file() {
        cx.files().note(Lookup::Piped { path, bytes: &bytes });
    }
    Ok(bytes)
}

/// A file's text, decompressed if it is bzip2.
pub fn read(path: &Path, cx: &Context) -> Result<String> {
    unpack(read_bytes(path, cx)?, cx).with_context(|| format!("{path:?}"))
}

/// The text of a file's bytes, decompressed if they are bzip2.
pub fn unpack(mut bytes: Vec<u8>, cx: &Context) -> Result<String> {
    if let [b'B', b'Z', b'h', b'1'..=b'9', ..] = bytes[..] {
        bytes = crate::bzip::decompress(&bytes, cx)?;
    }
    Ok(decode(bytes))
}

/// A JSON file's value, decompressed if it is bzip2.
pub fn read_json<T: DeserializeOwned>(path: &Path, cx: &Context) -> Result<T> {
    serde_json::from_str(&read(path, cx)?).with_context(|| format!("{path:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let text = "{\"né\": 1}";
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
        };
        for bytes in [
            text.into(),
            format!("\u{feff}{text}").into_bytes(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ] {
            assert_eq!(decode(bytes), text);
        }
    }

    #[test]
    fn a_stray_byte_spoils_only_itself() {
        assert_eq!(decode(b"// caf\xe9\n1".into()), "// caf\u{fffd}\n1");
    }
}
