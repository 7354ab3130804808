//! Finds the other files that an HDF5 file names, as the library does, and tells the run of each
//! place that it looked in.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hdf5_metno_sys::h5l;
use hdf5_metno_sys::h5p::H5P_DEFAULT;
use wcflow_core::{Lookup, Outputs, beside_target};

use super::raw::{self, ask};

/// The library follows no more links on the way to one object.
const MAX_LINKS: usize = 16;

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// The folders that an environment variable lists; `${ORIGIN}` is that of the HDF5 file.
pub(super) fn prefixes(variable: &str, origin: &Path, files: &Outputs) -> Vec<PathBuf> {
    let listed = files.variable(variable).unwrap_or_default();
    let folders = std::env::split_paths(&listed).filter(|folder| folder != Path::new(""));
    let expand = |folder: PathBuf| match folder.strip_prefix("${ORIGIN}") {
        Ok(rest) => origin.join(rest),
        Err(_) => folder,
    };
    folders.map(expand).collect()
}

/// The file that the library takes for `name` in the file `from`. `variable` lists folders to try.
pub(super) fn locate(name: &Path, from: &Path, variable: &str, files: &Outputs) -> Option<PathBuf> {
    if name.is_absolute() && files.is_file(name) {
        return Some(name.into());
    }
    let name = if name.is_absolute() { Path::new(name.file_name()?) } else { name };
    let mut folders = prefixes(variable, folder_of(from), files);
    folders.extend([folder_of(from).into(), PathBuf::new()]);
    let mut places = folders.into_iter().map(|folder| folder.join(name));
    if let Some(path) = places.find(|path| files.is_file(path)) {
        return Some(path);
    }
    files.note(Lookup::BesideTarget { link: from, name });
    let path = beside_target(from, name).filter(|path| path.is_file())?;
    files.add_input(&path);
    Some(path)
}

/// Where a link that is not a hard one leads.
pub(super) enum Link {
    Soft(String),
    External { file: PathBuf, object: String },
}

impl Link {
    pub fn at(file: &hdf5_metno::File, name: &str) -> Option<Self> {
        let name = CString::new(name).ok()?;
        let mut value = vec![0u8; 8192];
        let to = value.as_mut_ptr().cast();
        if ask!(h5l::H5Lget_val(file.id(), name.as_ptr(), to, value.len(), H5P_DEFAULT)) < 0 {
            return None;
        }
        // A soft link is one C string. An external link is a zero and then two.
        let mut texts = value.split(|&byte| byte == 0);
        let soft = texts.next()?;
        if !soft.is_empty() {
            return Some(Self::Soft(String::from_utf8_lossy(soft).into()));
        }
        let file = OsStr::from_bytes(texts.next()?).into();
        Some(Self::External { file, object: String::from_utf8_lossy(texts.next()?).into() })
    }
}

/// Follows the links on the way to the object `name`, and gives the file that it lies in.
pub(super) fn holder(
    file: &hdf5_metno::File,
    path: &Path,
    name: &str,
    files: &Outputs,
) -> Option<PathBuf> {
    let mut file = file.clone();
    let mut path = path.to_owned();
    let mut name = name.to_owned();
    for _ in 0..=MAX_LINKS {
        let ends = name.match_indices('/').map(|(at, _)| at).chain([name.len()]);
        let mut links = ends.filter_map(|end| Some((end, Link::at(&file, &name[..end])?)));
        let Some((end, link)) = links.next() else { return Some(path) };
        let (step, rest) = name.split_at(end);
        name = match link {
            Link::Soft(target) if target.starts_with('/') => target + rest,
            Link::Soft(target) => {
                let group = step.rsplit_once('/').map_or("", |(group, _)| group);
                format!("{group}/{target}{rest}")
            }
            Link::External { file: other, object } => {
                path = locate(&other, &path, "HDF5_EXT_PREFIX", files)?;
                file = raw::open_file(&path).ok()?;
                object + rest
            }
        };
    }
    None
}
