//! Array files and archives: `.npy`, zip, tar, HDF5, MAT, JSON; and the nodes that read and write plain arrays.

mod archive;
mod array_file;
mod array_writer;
mod bzip;
#[doc(hidden)]
pub mod cache;
pub mod hdf5;
mod join;
mod mapped;
pub mod mat;
mod nodes;
pub mod npy;
mod pickle;
pub mod raster;
mod signature;
mod sparse_deflate;
mod spool;
mod streams;
mod tar_index;
mod tar_reader;
mod tar_stream;
pub mod text;
mod values;
mod zip_reader;
mod zip_writer;

pub use archive::{ArchiveWriter, Codec, Container};
pub use array_file::{ArrayFile, Held, is_hdf5};
pub use array_writer::ArrayWriter;
pub use join::join;
pub use mapped::file_mapped_at;
pub use nodes::{absent, is_absent};
pub use signature::Signature;
pub use spool::{Spool, Spooled};
pub use tar_index::IndexedTar;
pub use tar_reader::{TarEvent, TarReader};
pub use values::{NotFinite, complex};
use wcflow_core::Registry;
pub use zip_reader::ZipReader;

/// Deflate cannot shrink data more than this, so a header that claims more is damaged.
const MAX_RATIO: u64 = 1032;

/// Registers this crate's nodes.
pub fn register(registry: &mut Registry) {
    registry.node::<nodes::ArraySource>("ArraySource").ports("gives tensor, ...").shardable(true);
    registry.node::<nodes::ArraySink>("ArraySink").ports("takes tensor, ...").shardable(true);
    registry.node::<nodes::Tap>("Tap").ports("takes anything, ...");
    registry.source::<nodes::ArraySetSource>("ArraySetSource");
    registry.sink::<nodes::ArraySetSink>("ArraySetSink");
    registry
        .sink::<pickle::TensorSetPickleSink>("TensorSetPickleSink")
        .alias("SPNGTensorSetPickleSink");
}
