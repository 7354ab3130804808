//! The library calls that its safe bindings lack: types known only at run time, and file names
//! that are not UTF-8.

use std::ffi::{CStr, CString, OsString, c_char};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use hdf5_metno::plist::{FileAccess, FileCreate};
use hdf5_metno::sync::sync;
use hdf5_metno::types::{
    CompoundField, CompoundType, FloatSize, IntSize, TypeDescriptor, VarLenAscii,
};
use hdf5_metno::{Attribute, Container, Dataset, Dataspace, Datatype, File, Location};
use hdf5_metno_sys::h5p::H5P_DEFAULT;
use hdf5_metno_sys::h5t::H5T_str_t;
use hdf5_metno_sys::{h5, h5a, h5d, h5f, h5o, h5s, h5t};
use wcflow_core::prelude::*;

use super::types;

/// Calls the library under its lock, and turns a failure into an error.
macro_rules! call {
    ($call:expr) => {
        // SAFETY: the lock is held, and ids come from live handles. Each caller that passes
        // a buffer has checked its size.
        hdf5_metno::sync::sync(|| hdf5_metno::h5check(unsafe { $call }))
    };
}

/// Like `call!`, for what cannot fail on a live handle.
macro_rules! ask {
    ($call:expr) => {
        // SAFETY: the lock is held, and ids come from live handles.
        hdf5_metno::sync::sync(|| unsafe { $call })
    };
}

/// Like `call!`, for a call that gives a new id; the handle closes it.
macro_rules! handle {
    ($call:expr) => {
        // SAFETY: as for `call!`; the id is new, so the handle is its only owner.
        hdf5_metno::sync::sync(|| unsafe {
            hdf5_metno::h5check($call).and_then(|id| hdf5_metno::from_id(id))
        })
    };
}

pub(super) use {ask, call, handle};

/// Opens a file for reading.
pub(super) fn open_file(path: &Path) -> Result<File> {
    open_with(path, h5f::H5F_ACC_RDONLY)
}

/// Opens a file for changing.
pub(super) fn edit_file(path: &Path) -> Result<File> {
    open_with(path, h5f::H5F_ACC_RDWR)
}

fn open_with(path: &Path, mode: u32) -> Result<File> {
    super::filters::register_decoders();
    let name = CString::new(path.as_os_str().as_bytes())?;
    // Locks fail on many network file systems, and while a viewer has the file open.
    let access = FileAccess::build().file_locking(false).finish()?;
    Ok(handle!(h5f::H5Fopen(name.as_ptr(), mode, access.id()))?)
}

/// Starts a file, replacing what is there.
pub(super) fn create_file(path: &Path, creation: &FileCreate, access: &FileAccess) -> Result<File> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    Ok(handle!(h5f::H5Fcreate(name.as_ptr(), h5f::H5F_ACC_TRUNC, creation.id(), access.id()))?)
}

/// A name from a call that takes a buffer and its size, and gives the name's whole length.
pub(super) fn name(get: impl Fn(*mut c_char, usize) -> isize) -> Result<OsString> {
    let len = usize::try_from(get(std::ptr::null_mut(), 0)).context("a name is unreadable")?;
    let mut bytes = vec![0u8; len + 1];
    get(bytes.as_mut_ptr().cast(), bytes.len());
    bytes.truncate(len);
    Ok(OsString::from_vec(bytes))
}

/// The file that holds an object. Behind an external link, it is not the one that was opened.
pub(super) fn file_name(of: &Location) -> Result<PathBuf> {
    name(|to, room| ask!(h5f::H5Fget_name(of.id(), to, room))).map(PathBuf::from)
}

/// What a reference to the object of this name holds.
pub(super) fn address(file: &File, name: &str) -> Result<u64> {
    let name = CString::new(name)?;
    let mut info = std::mem::MaybeUninit::<h5o::H5O_info2_t>::zeroed();
    let (into, basic) = (info.as_mut_ptr(), h5o::H5O_INFO_BASIC);
    call!(h5o::H5Oget_info_by_name3(file.id(), name.as_ptr(), into, basic, H5P_DEFAULT))?;
    // SAFETY: the call has filled the token in. It is 16 bytes, of which the first are the address.
    Ok(u64::from_le_bytes(unsafe { (&raw const (*into).token).cast::<[u8; 8]>().read() }))
}

pub(super) fn member_name(of: &Datatype, index: u32) -> String {
    // SAFETY: the name is a C string that is ours to free, or null.
    sync(|| unsafe { take_string(h5t::H5Tget_member_name(of.id(), index)) })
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

    /// The type of the elements in memory, if all of them together are `bytes` long.
    fn element(&self, bytes: usize) -> Result<Datatype> {
        let element = types::in_memory(self.container().dtype()?)?;
        let size = element.size().checked_mul(self.container().space()?.size());
        ensure!(size == Some(bytes), "{bytes} bytes do not fit its shape");
        Ok(element)
    }

    /// Reads every element, as [`types::in_memory`] says.
    pub fn read(&self, out: &mut [u8]) -> Result<()> {
        let id = self.container().id();
        let element = self.element(out.len())?;
        let all = h5s::H5S_ALL;
        let to = out.as_mut_ptr().cast();
        match self {
            _ if out.is_empty() => 0,
            Holder::Dataset(_) => call!(h5d::H5Dread(id, element.id(), all, all, H5P_DEFAULT, to))?,
            Holder::Attribute(_) => call!(h5a::H5Aread(id, element.id(), to))?,
        };
        Ok(())
    }

    /// Writes every element of a type of fixed size.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let id = self.container().id();
        let own = self.element(bytes.len())?;
        let all = h5s::H5S_ALL;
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
        let stored = self.container().dtype()?;
        let count = self.container().space()?.size();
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

/// Reads a box of a dataset, as [`types::in_memory`] says.
pub(super) fn read_slab(dataset: &Dataset, slab: &[Range<usize>], out: &mut [u8]) -> Result<()> {
    if slab.is_empty() {
        return Holder::Dataset(dataset).read(out);
    }
    let element = types::in_memory(dataset.dtype()?)?;
    let there = dataset.space()?;
    let here = Dataspace::try_new(super::slab::shape(slab))?;
    let fits = there.ndim() == slab.len() && here.size() * element.size() == out.len();
    ensure!(fits, "{} bytes do not fit {slab:?}", out.len());
    let (start, count): (Vec<_>, Vec<_>) =
        slab.iter().map(|range| (range.start as u64, range.len() as u64)).unzip();
    let set = h5s::H5S_seloper_t::H5S_SELECT_SET;
    let none = std::ptr::null();
    call!(h5s::H5Sselect_hyperslab(there.id(), set, start.as_ptr(), none, count.as_ptr(), none))?;
    let to = out.as_mut_ptr().cast();
    call!(h5d::H5Dread(dataset.id(), element.id(), here.id(), there.id(), H5P_DEFAULT, to))?;
    Ok(())
}

pub(super) fn create_attribute(
    on: &Location,
    name: &str,
    of: &Datatype,
    shape: &[usize],
) -> Result<Attribute> {
    let name = CString::new(name)?;
    let space = Dataspace::try_new(shape)?;
    let default = H5P_DEFAULT;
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
