//! HDF5 files: numeric and text datasets and attributes, as h5py reads and writes them.
//!
//! The library serves one thread at a time. So it only finds the bulk data, which is read,
//! decompressed and written outside it wherever the layout allows.

mod direct;
mod edit;
mod filters;
mod links;
mod locate;
mod raw;
mod read;
pub(crate) mod slab;
mod sources;
mod types;
mod write;

pub use edit::Editor;
pub use read::{Dataset, File};
use wcflow_core::Array;
pub use write::{Reserved, Strings, Writer};

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// One string.
    Text(String),
    /// An array of strings, in row-major order.
    Texts(Vec<String>),
    /// A number, as an array without axes, or several.
    Numbers(Array),
}

impl Value {
    /// Its string, which may be in an array of one.
    pub fn into_text(self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text),
            Self::Texts(mut texts) if texts.len() == 1 => texts.pop(),
            _ => None,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Numbers(array)
    }
}
