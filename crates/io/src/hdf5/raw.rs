//! The library calls that its safe bindings lack: types known only at run time.

use std::ffi::{CStr, CString, c_char};
use std::ops::Range;

use hdf5_metno::sync::sync;
use hdf5_metno::types::{
    CompoundField, CompoundType, FloatSize, IntSize, TypeDescriptor, VarLenAscii,
};
use hdf5_metno::{Attribute, Container, Dataset, Dataspace, Datatype, Location, from_id, h5check};
use hdf5_metno_sys::h5p::H5P_DEFAULT;
use hdf5_metno_sys::h5t::{H5T_class_t as Class, H5T_order_t, H5T_sign_t, H5T_str_t};
use hdf5_metno_sys::{h5, h5a, h5d, h5s, h5t};
use wcflow_core::prelude::*;

/// Calls the library under its lock, and turns a failure into an error.
macro_rules! call {
    ($call:expr) => {
        // SAFETY: the lock is held, and ids come from live handles. Each function below that
        // passes a buffer has checked its size.
        sync(|| h5check(unsafe { $call }))
    };
}

/// Like `call!`, for what cannot fail on a live handle.
macro_rules! ask {
    ($call:expr) => {
        // SAFETY: the lock is held, and ids come from live handles.
        sync(|| unsafe { $call })
    };
}

/// Like `call!`, for a call that gives a new id; the handle closes it.
macro_rules! handle {
    ($call:expr) => {
        // SAFETY: as for `call!`; the id is new, so the handle is its only owner.
        sync(|| unsafe { h5check($call).and_then(|id| from_id(id)) })
    };
}

/// What the elements of a dataset or attribute are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// `swapped` if their bytes are in the other order than this machine's.
    Numbers {
        dtype: DType,
        swapped: bool,
    },
    Text,
    Other,
}

fn member_name(of: &Datatype, index: u32) -> String {
    // SAFETY: the name is a C string that is ours to free, or null.
    sync(|| unsafe { take_string(h5t::H5Tget_member_name(of.id(), index)) }).to_lowercase()
}

/// # Safety
/// `text` must be null, or a C string that the library has allocated and nothing else uses.
unsafe fn take_string(text: *mut c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe {
        let bytes = CStr::from_ptr(text).to_bytes().to_vec();
        h5::H5free_memory(text.cast());
        crate::text::decode(bytes)
    }
}

pub(super) fn kind(of: &Datatype) -> Result<Kind> {
    let (id, size) = (of.id(), of.size());
    let numbers = |letter| {
        let big = matches!(ask!(h5t::H5Tget_order(id)), H5T_order_t::H5T_ORDER_BE);
        let swapped = size > 1 && big != cfg!(target_endian = "big");
        let plain = ask!(h5t::H5Tget_precision(id)) == 8 * size;
        let dtype = DType::of(letter, size).filter(|_| plain);
        dtype.map_or(Kind::Other, |dtype| Kind::Numbers { dtype, swapped })
    };
    let is_pair = |first: &[&str], second: &[&str]| {
        ask!(h5t::H5Tget_nmembers(id)) == 2
            && first.contains(&member_name(of, 0).as_str())
            && second.contains(&member_name(of, 1).as_str())
    };
    Ok(match ask!(h5t::H5Tget_class(id)) {
        Class::H5T_STRING => Kind::Text,
        Class::H5T_FLOAT => numbers('f'),
        Class::H5T_INTEGER => match ask!(h5t::H5Tget_sign(id)) {
            H5T_sign_t::H5T_SGN_NONE => numbers('u'),
            _ => numbers('i'),
        },
        Class::H5T_ENUM if size == 1 && is_pair(&["false"], &["true"]) => numbers('b'),
        Class::H5T_ENUM => kind(&handle!(h5t::H5Tget_super(id))?)?,
        Class::H5T_COMPOUND if is_pair(&["r", "re", "real"], &["i", "im", "imag"]) => {
            let part = |index| kind(&handle!(h5t::H5Tget_member_type(id, index))?);
            let packed = ask!(h5t::H5Tget_member_offset(id, 1)) == size / 2;
            match (part(0)?, DType::of('c', size)) {
                (real @ Kind::Numbers { dtype: half, swapped }, Some(dtype))
                    if packed && DType::of('f', size / 2) == Some(half) && real == part(1)? =>
                {
                    Kind::Numbers { dtype, swapped }
                }
                _ => Kind::Other,
            }
        }
        _ => Kind::Other,
    })
}

/// The type that h5py stores `dtype` as.
pub(super) fn datatype(dtype: DType) -> Result<Datatype> {
    let int = || IntSize::from_int(dtype.size()).context("an integer of an odd size");
    let float = |size| TypeDescriptor::Float(FloatSize::from_int(size).unwrap_or(FloatSize::U4));
    let half = dtype.size() / 2;
    let part = |name, index| CompoundField::new(name, float(half), index * half, index);
    let made = Datatype::from_descriptor(&match dtype.kind() {
        'b' => TypeDescriptor::Boolean,
        'i' => TypeDescriptor::Integer(int()?),
        'u' => TypeDescriptor::Unsigned(int()?),
        'f' => float(dtype.size().max(4)),
        _ => TypeDescriptor::Compound(CompoundType {
            fields: vec![part("r", 0), part("i", 1)],
            size: dtype.size(),
        }),
    })?;
    if dtype == DType::F16 {
        call!(h5t::H5Tset_fields(made.id(), 15, 10, 5, 0, 10))?;
        call!(h5t::H5Tset_size(made.id(), 2))?;
        call!(h5t::H5Tset_ebias(made.id(), 15))?;
    }
    Ok(made)
}

/// A dataset or an attribute.
#[derive(Clone, Copy)]
pub(super) enum Holder<'a> {
    Dataset(&'a Dataset),
    Attribute(&'a Attribute),
}

impl Holder<'_> {
    fn container(&self) -> &Container {
        match *self {
            Holder::Dataset(dataset) => dataset,
            Holder::Attribute(attribute) => attribute,
        }
    }

    /// The stored type, if that of all elements together is `bytes` long.
    fn stored(&self, bytes: usize) -> Result<Datatype> {
        let stored = self.container().dtype()?;
        let size = stored.size().checked_mul(self.container().space()?.size());
        ensure!(size == Some(bytes), "{bytes} bytes do not fit its shape");
        Ok(stored)
    }

    /// Reads every element as it is stored.
    pub fn read(&self, out: &mut [u8]) -> Result<()> {
        let (id, stored, all) = (self.container().id(), self.stored(out.len())?, h5s::H5S_ALL);
        let to = out.as_mut_ptr().cast();
        match self {
            _ if out.is_empty() => 0,
            Holder::Dataset(_) => call!(h5d::H5Dread(id, stored.id(), all, all, H5P_DEFAULT, to))?,
            Holder::Attribute(_) => call!(h5a::H5Aread(id, stored.id(), to))?,
        };
        Ok(())
    }

    /// Writes every element of a type of fixed size.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let (id, own, all) = (self.container().id(), self.stored(bytes.len())?, h5s::H5S_ALL);
        ensure!(!is_variable(&own), "its strings have no fixed size");
        let from = bytes.as_ptr().cast();
        match self {
            _ if bytes.is_empty() => 0,
            Holder::Dataset(_) => call!(h5d::H5Dwrite(id, own.id(), all, all, H5P_DEFAULT, from))?,
            Holder::Attribute(_) => call!(h5a::H5Awrite(id, own.id(), from))?,
        };
        Ok(())
    }

    /// Reads strings of either kind.
    pub fn read_text(&self) -> Result<Vec<String>> {
        let (stored, count) = (self.container().dtype()?, self.container().space()?.size());
        let mut bytes = Array::zeros(DType::U8, &[count, stored.size()])?;
        self.read(bytes.bytes_mut()?)?;
        if is_variable(&stored) {
            let addresses = bytes.bytes().as_chunks::<{ size_of::<VarLenAscii>() }>().0.iter();
            let pointer = |&at| std::ptr::with_exposed_provenance_mut(usize::from_ne_bytes(at));
            // SAFETY: the library has just filled the buffer with strings for us to free.
            return Ok(addresses.map(|at| sync(|| unsafe { take_string(pointer(at)) })).collect());
        }
        let spaces = matches!(ask!(h5t::H5Tget_strpad(stored.id())), H5T_str_t::H5T_STR_SPACEPAD);
        let text = |padded: &[u8]| {
            let bytes = padded.split(|&byte| byte == 0).next().unwrap_or_default();
            crate::text::decode(if spaces { bytes.trim_ascii_end() } else { bytes }.to_vec())
        };
        Ok(bytes.bytes().chunks(stored.size().max(1)).map(text).collect())
    }
}

fn is_variable(of: &Datatype) -> bool {
    ask!(h5t::H5Tis_variable_str(of.id())) > 0
}

/// Reads a box of a dataset as it is stored.
pub(super) fn read_slab(dataset: &Dataset, slab: &[Range<usize>], out: &mut [u8]) -> Result<()> {
    if slab.is_empty() {
        return Holder::Dataset(dataset).read(out);
    }
    let (stored, there) = (dataset.dtype()?, dataset.space()?);
    let here = Dataspace::try_new(super::slab::shape(slab))?;
    let fits = there.ndim() == slab.len() && here.size() * stored.size() == out.len();
    ensure!(fits, "{} bytes do not fit {slab:?}", out.len());
    let (start, count): (Vec<_>, Vec<_>) =
        slab.iter().map(|range| (range.start as u64, range.len() as u64)).unzip();
    let (set, none) = (h5s::H5S_seloper_t::H5S_SELECT_SET, std::ptr::null());
    call!(h5s::H5Sselect_hyperslab(there.id(), set, start.as_ptr(), none, count.as_ptr(), none))?;
    let to = out.as_mut_ptr().cast();
    call!(h5d::H5Dread(dataset.id(), stored.id(), here.id(), there.id(), H5P_DEFAULT, to))?;
    Ok(())
}

pub(super) fn create_attribute(
    on: &Location,
    name: &str,
    of: &Datatype,
    shape: &[usize],
) -> Result<Attribute> {
    let (name, space, default) = (CString::new(name)?, Dataspace::try_new(shape)?, H5P_DEFAULT);
    Ok(handle!(h5a::H5Acreate2(on.id(), name.as_ptr(), of.id(), space.id(), default, default))?)
}

/// Expands LZF into `out`, and gives the length; 0 if it is damaged.
pub(super) fn expand_lzf(packed: &[u8], out: &mut [u8]) -> usize {
    let (Ok(len @ 1..), Ok(room)) = (packed.len().try_into(), out.len().try_into()) else {
        return 0;
    };
    // SAFETY: the lengths are those of the slices, and the function checks both.
    unsafe {
        lzf_sys::lzf_decompress(packed.as_ptr().cast(), len, out.as_mut_ptr().cast(), room) as usize
    }
}
