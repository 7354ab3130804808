//! Finds the files that hold a dataset's values, and checks that the values are there.
//!
//! The library reads a virtual dataset's missing source as the fill value, and the missing end of
//! an external raw file as zeros. It reports neither.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hdf5_metno::plist::DatasetCreate;
use hdf5_metno::{Dataset, Dataspace};
use hdf5_metno_sys::h5d::H5D_layout_t;
use hdf5_metno_sys::h5s::H5S_sel_type;
use hdf5_metno_sys::{h5p, h5s};
use wcflow_core::Outputs;
use wcflow_core::prelude::*;

use super::filters::{self, Filter};
use super::links::Identity;
use super::locate::{folder_of, holder, locate, prefixes};
use super::raw::{self, ask, call, handle};

/// The most virtual datasets that may lie between a dataset and its values.
const MAX_DEPTH: usize = 32;

/// Where a dataset's values come from.
#[derive(Default)]
pub(super) struct Sources {
    /// Each file, with the most bytes that it can expand to.
    files: BTreeMap<PathBuf, u64>,
    /// A filter that cannot be decoded. Chunks may have skipped it, so a read is still tried.
    pub missing_filter: Option<String>,
    checked: HashSet<Identity>,
}

/// A dataset, and the file that holds it.
pub(super) struct Located {
    pub dataset: Dataset,
    /// By a name that starts from the job's own, where the library's would be absolute.
    pub file: PathBuf,
}

impl Located {
    /// `dataset` is the object `name` of `file`, which was opened as `path`.
    pub fn new(
        dataset: &Dataset,
        file: &hdf5_metno::File,
        path: &Path,
        name: &str,
        files: &Outputs,
    ) -> Result<Self> {
        let actual = raw::file_name(dataset)?;
        let file = match holder(file, path, name, files) {
            Some(own) if own == actual || own.canonicalize().ok() == actual.canonicalize().ok() => {
                own
            }
            _ => {
                files.exists(&actual);
                actual
            }
        };
        Ok(Self { dataset: dataset.clone(), file })
    }
}

/// A mapping's name for a block: `%b` is the block's number, and `%%` a percent sign.
fn name_of_block(pattern: &OsStr, block: usize) -> OsString {
    let mut name = Vec::new();
    let mut bytes = pattern.as_bytes().iter();
    while let Some(&byte) = bytes.next() {
        if byte == b'%' && bytes.next() == Some(&b'b') {
            name.extend(block.to_string().bytes());
        } else {
            name.push(byte);
        }
    }
    OsStr::from_bytes(&name).into()
}

/// One source of a virtual dataset, or a numbered series of them.
struct Mapping {
    file: OsString,
    dataset: OsString,
    /// The part of the source that is taken, unless the library cannot tell.
    taken: Option<Dataspace>,
    /// The number of elements that it fills, unless that grows with the source.
    len: Option<usize>,
}

impl Mapping {
    fn of(creation: &DatasetCreate, index: usize) -> Result<Self> {
        let id = creation.id();
        let filled: Dataspace = handle!(h5p::H5Pget_virtual_vspace(id, index))?;
        Ok(Self {
            file: raw::name(|to, room| ask!(h5p::H5Pget_virtual_filename(id, index, to, room)))?,
            dataset: raw::name(|to, room| ask!(h5p::H5Pget_virtual_dsetname(id, index, to, room)))?,
            taken: handle!(h5p::H5Pget_virtual_srcspace(id, index)).ok(),
            len: ask!(h5s::H5Sget_select_npoints(filled.id())).try_into().ok(),
        })
    }

    fn is_series(&self) -> bool {
        [&self.file, &self.dataset]
            .iter()
            .any(|name| name_of_block(name, 0) != name_of_block(name, 1))
    }

    fn label(&self, block: usize) -> String {
        let dataset = name_of_block(&self.dataset, block);
        format!("its source {dataset:?} in {:?}", name_of_block(&self.file, block))
    }

    fn open(&self, block: usize, from: &Path, files: &Outputs) -> Result<Located> {
        let name = name_of_block(&self.file, block);
        let path = if name == "." {
            from.into()
        } else {
            locate(Path::new(&name), from, "HDF5_VDS_PREFIX", files)
                .context("the file is missing")?
        };
        let file =
            raw::open_file(&path).with_context(|| format!("cannot read {path:?} as HDF5"))?;
        let name = name_of_block(&self.dataset, block);
        let name = name.to_string_lossy();
        let dataset = file.dataset(&name).map_err(|_| anyhow!("the dataset is missing"))?;
        Located::new(&dataset, &file, &path, &name, files)
    }

    /// Refuses a source that lacks some of what is taken from it.
    fn check_shape(&self, source: &Dataset) -> Result<()> {
        let Some(len @ 1..) = self.len else { return Ok(()) };
        let shape = source.shape();
        let is_part = |taken: &&Dataspace| {
            matches!(ask!(h5s::H5Sget_select_type(taken.id())), H5S_sel_type::H5S_SEL_HYPERSLABS)
        };
        let Some(taken) = self.taken.as_ref().filter(is_part) else {
            ensure!(source.size() == len, "it has shape {shape:?}; expected {len} elements");
            return Ok(());
        };
        let mut first = [0; h5s::H5S_MAX_RANK as usize];
        let mut last = first;
        call!(h5s::H5Sget_select_bounds(taken.id(), first.as_mut_ptr(), last.as_mut_ptr()))?;
        let needed: Vec<_> = last.iter().take(taken.ndim()).map(|&at| at as usize + 1).collect();
        let fits = needed.len() == shape.len() && needed.iter().zip(&shape).all(|(a, b)| a <= b);
        ensure!(fits, "it has shape {shape:?}; expected at least {needed:?}");
        Ok(())
    }
}

impl Sources {
    /// Each file that is found becomes an input of the run.
    pub fn of(dataset: &Located, files: &Outputs) -> Result<Self> {
        let mut sources = Self::default();
        sources.add(dataset, &[], files)?;
        Ok(sources)
    }

    /// The most bytes that all files together can expand to.
    pub fn capacity(&self) -> u64 {
        self.files.values().fold(0, |sum, &bytes| sum.saturating_add(bytes))
    }

    /// Gives the file's size.
    fn add_file(&mut self, path: &Path, ratio: u64) -> Result<u64> {
        let size = path.metadata().with_context(|| format!("cannot open {path:?}"))?.len();
        let capacity = self.files.entry(path.into()).or_default();
        *capacity = size.saturating_mul(ratio).max(*capacity);
        Ok(size)
    }

    /// `users` are the virtual datasets that have led to this one.
    fn add(&mut self, located: &Located, users: &[Identity], files: &Outputs) -> Result<()> {
        let Located { dataset, file } = located;
        let identity = Identity::of(dataset)?;
        ensure!(!users.contains(&identity), "it is a source of itself");
        ensure!(users.len() <= MAX_DEPTH, "it lies behind over {MAX_DEPTH} virtual datasets");
        if !self.checked.insert(identity.clone()) {
            return Ok(());
        }
        let filters = filters::of(dataset)?;
        if let Some(name) = filters.iter().find_map(Filter::name_if_missing) {
            self.missing_filter = Some(name);
        }
        let has_zstd = filters.iter().any(|own| matches!(own.id, filters::BLOSC | filters::ZSTD));
        self.add_file(file, if has_zstd { filters::MAX_ZSTD_RATIO } else { crate::MAX_RATIO })?;

        let creation = dataset.dcpl()?;
        if !matches!(ask!(h5p::H5Pget_layout(creation.id())), H5D_layout_t::H5D_VIRTUAL) {
            return self.add_raw_files(dataset, &creation, file, files);
        }
        let users = [users, &[identity]].concat();
        let mut count = 0;
        call!(h5p::H5Pget_virtual_count(creation.id(), &mut count))?;
        (0..count)
            .try_for_each(|n| self.add_mapping(&Mapping::of(&creation, n)?, file, &users, files))
    }

    fn add_mapping(
        &mut self,
        mapping: &Mapping,
        from: &Path,
        users: &[Identity],
        files: &Outputs,
    ) -> Result<()> {
        let blocks = if mapping.is_series() { usize::MAX } else { 1 };
        for block in 0..blocks {
            let source = match mapping.open(block, from, files) {
                // A series ends where its sources do. One more after that shows a gap.
                Err(_) if block > 0 && mapping.open(block + 1, from, files).is_err() => break,
                source => source,
            };
            let add = |source: Located| {
                mapping.check_shape(&source.dataset)?;
                self.add(&source, users, files)
            };
            source.and_then(add).with_context(|| mapping.label(block))?;
        }
        Ok(())
    }

    /// Adds the raw files of a dataset with external storage.
    fn add_raw_files(
        &mut self,
        dataset: &Dataset,
        creation: &DatasetCreate,
        from: &Path,
        files: &Outputs,
    ) -> Result<()> {
        let count = call!(h5p::H5Pget_external_count(creation.id()))?;
        if count == 0 {
            return Ok(());
        }
        let mut folders = prefixes("HDF5_EXTFILE_PREFIX", folder_of(from), files);
        let folder = folders.pop().unwrap_or_default();
        let element = dataset.dtype()?.size() as u64;
        let mut left = dataset.shape().iter().fold(element, |n, &len| n.saturating_mul(len as u64));
        for index in 0..count {
            let mut name = vec![0u8; 4097];
            let mut offset = 0;
            let mut room = 0;
            call!(h5p::H5Pget_external(
                creation.id(),
                index as _,
                name.len() - 1,
                name.as_mut_ptr().cast(),
                &mut offset,
                &mut room
            ))?;
            let used = left.min(room);
            if used == 0 {
                continue;
            }
            left -= used;
            let path =
                folder.join(OsStr::from_bytes(CStr::from_bytes_until_nul(&name)?.to_bytes()));
            files.exists(&path);
            let size = self.add_file(&path, 1)?;
            let needed = used.saturating_add(offset as u64);
            ensure!(size >= needed, "{path:?} is cut short: {size} bytes; expected {needed}");
        }
        Ok(())
    }
}
