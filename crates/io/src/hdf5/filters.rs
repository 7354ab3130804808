//! A dataset's filters, and decoders for two that the library lacks: Blosc and zstd.

use std::ffi::{CStr, c_uint, c_void};
use std::sync::Once;

use hdf5_metno_sys::h5z::{self, H5Z_class2_t, H5Z_filter_t};
use hdf5_metno_sys::{h5, h5p};
use wcflow_core::prelude::*;

use super::raw::{ask, call};

pub(super) const DEFLATE: H5Z_filter_t = h5z::H5Z_FILTER_DEFLATE;
pub(super) const SHUFFLE: H5Z_filter_t = h5z::H5Z_FILTER_SHUFFLE;
pub(super) const LZF: H5Z_filter_t = 32000;
pub(super) const BLOSC: H5Z_filter_t = 32001;
pub(super) const ZSTD: H5Z_filter_t = 32015;

/// zstd, also inside Blosc, cannot shrink data more than this.
pub(super) const MAX_ZSTD_RATIO: u64 = 1 << 15;

/// One step of a dataset's pipeline.
pub(super) struct Filter {
    pub id: H5Z_filter_t,
    /// As the writer gave it; perhaps empty.
    name: String,
    settings: [c_uint; 8],
}

impl Filter {
    /// Its name and number, if it cannot be decoded.
    pub fn name_if_missing(&self) -> Option<String> {
        const BLOSC_CODEC: usize = 6;
        if self.id == BLOSC && self.settings[BLOSC_CODEC] == blosc_src::BLOSC_SNAPPY {
            return Some(format!("\"blosc\" ({BLOSC}) with snappy"));
        }
        // Writers put an address after the name.
        let own = self.name.split(';').next().unwrap_or_default();
        let name = match self.id {
            h5z::H5Z_FILTER_SZIP => "szip",
            307 => "bzip2",
            32004 => "lz4",
            32008 => "bitshuffle",
            32013 => "zfp",
            32026 => "blosc2",
            _ if own.is_empty() => "unnamed",
            _ => own,
        };
        (ask!(h5z::H5Zfilter_avail(self.id)) <= 0).then(|| format!("{name:?} ({})", self.id))
    }
}

/// The filters in the order in which they were applied.
pub(super) fn of(dataset: &hdf5_metno::Dataset) -> Result<Vec<Filter>> {
    let creation = dataset.dcpl()?;
    let filter = |index| {
        let mut name = [0u8; 256];
        let mut settings = [0; 8];
        let mut count = settings.len();
        let id = call!(h5p::H5Pget_filter2(
            creation.id(),
            index as c_uint,
            std::ptr::null_mut(),
            &mut count,
            settings.as_mut_ptr(),
            name.len() - 1,
            name.as_mut_ptr().cast(),
            std::ptr::null_mut()
        ))?;
        let name = CStr::from_bytes_until_nul(&name)?.to_string_lossy().into();
        Ok(Filter { id, name, settings })
    };
    (0..call!(h5p::H5Pget_nfilters(creation.id()))?).map(filter).collect()
}

/// The length that a Blosc chunk expands to, if its header is sound.
fn blosc_len(packed: &[u8]) -> Option<usize> {
    let mut len = 0;
    // SAFETY: it reads at most the given number of bytes.
    let status = unsafe {
        blosc_src::blosc_cbuffer_validate(packed.as_ptr().cast(), packed.len(), &mut len)
    };
    (status == 0).then_some(len)
}

/// Expands a Blosc chunk into `out`, and gives the length; `None` if it is damaged.
pub(super) fn expand_blosc(packed: &[u8], out: &mut [u8]) -> Option<usize> {
    blosc_len(packed)?;
    let from = packed.as_ptr().cast();
    // SAFETY: the header agrees with the length of `packed`, and it writes no more than `out`
    // holds. This form of the call shares no state between threads.
    let len =
        unsafe { blosc_src::blosc_decompress_ctx(from, out.as_mut_ptr().cast(), out.len(), 1) };
    len.try_into().ok()
}

fn decode(id: H5Z_filter_t, packed: &[u8]) -> Option<Vec<u8>> {
    if id == ZSTD {
        return zstd::decode_all(packed).ok();
    }
    let len =
        blosc_len(packed).filter(|&len| len as u64 / MAX_ZSTD_RATIO <= packed.len() as u64)?;
    let mut out = vec![0; len];
    (expand_blosc(packed, &mut out)? == len).then_some(out)
}

/// Replaces the library's chunk by its decoded form, and gives that length; 0 for a failure.
///
/// # Safety
/// `chunk` must point at a buffer of the library's that holds `len` bytes, and `room` at its size.
unsafe extern "C" fn callback<const ID: H5Z_filter_t>(
    flags: c_uint,
    _: usize,
    _: *const c_uint,
    len: usize,
    room: *mut usize,
    chunk: *mut *mut c_void,
) -> usize {
    if flags & h5z::H5Z_FLAG_REVERSE == 0 || len == 0 {
        return 0;
    }
    // SAFETY: the caller's promise. The new buffer is as long as what is copied into it, and comes
    // from the allocator that will free it.
    unsafe {
        let Some(plain) = decode(ID, std::slice::from_raw_parts((*chunk).cast(), len)) else {
            return 0;
        };
        let new = h5::H5allocate_memory(plain.len(), 0);
        if new.is_null() {
            return 0;
        }
        std::ptr::copy_nonoverlapping(plain.as_ptr(), new.cast(), plain.len());
        h5::H5free_memory(chunk.replace(new));
        *room = plain.len();
        plain.len()
    }
}

fn register<const ID: H5Z_filter_t>(name: &'static CStr) {
    let class = H5Z_class2_t {
        version: h5z::H5Z_CLASS_T_VERS as _,
        id: ID,
        decoder_present: 1,
        name: name.as_ptr(),
        filter: Some(callback::<ID>),
        ..Default::default()
    };
    // The library copies the class. After a failure, a read names the filter as missing.
    ask!(h5z::H5Zregister(std::ptr::from_ref(&class).cast()));
}

/// Gives the library the decoders, for the layouts that only it can read.
pub(super) fn register_decoders() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        register::<BLOSC>(c"blosc");
        register::<ZSTD>(c"zstd");
    });
}
