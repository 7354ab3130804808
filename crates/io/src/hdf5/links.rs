//! Soft and external links, which may lead nowhere or in a circle.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;

use hdf5_metno::{Location, LocationType};
use wcflow_core::prelude::*;

use super::File;
use super::locate::Link;
use super::raw;

/// Tells objects apart, whichever link they were reached by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    file: PathBuf,
    /// As text, since the bindings' own type cannot be hashed.
    address: String,
}

impl Identity {
    pub fn of(object: &Location) -> Result<Self> {
        let file = raw::file_name(object)?;
        let address = format!("{:?}", object.loc_info()?.token);
        Ok(Self { file: file.canonicalize().unwrap_or(file), address })
    }
}

/// A group to be listed.
struct Visit {
    /// Empty for the root; otherwise it ends in a slash.
    prefix: String,
    ancestors: Vec<Identity>,
}

impl File {
    /// A message about the link on the way to `name` that leads nowhere, if there is one.
    pub(crate) fn broken_link(&self, name: &str) -> Option<String> {
        let ends = name.match_indices('/').map(|(at, _)| at).chain([name.len()]);
        let mut steps = ends.filter(|&end| end > 0).map(|end| &name[..end]);
        let link = steps.find(|step| self.file.loc_type_by_name(step).is_err())?;
        let target = match Link::at(&self.file, link)? {
            Link::Soft(object) => format!("{object:?}"),
            Link::External { file, object } => format!("{object:?} in {file:?}"),
        };
        Some(format!("{:?}: {link:?} is a link to {target}, which cannot be opened", self.path()))
    }

    /// The paths of all datasets and broken links, in alphabetical order. No path passes through a
    /// group twice.
    pub fn dataset_names(&self) -> Result<Vec<String>> {
        // Groups that link to each other have too many paths to list, so the shortest are taken.
        const MAX_PATHS_TO_A_GROUP: usize = 64;
        const MAX_DEPTH: usize = 256;
        const MAX_NAMES: usize = 1 << 20;
        let mut names = Vec::new();
        let mut paths_to = HashMap::<_, usize>::new();
        let mut queue = VecDeque::from([Visit { prefix: String::new(), ancestors: Vec::new() }]);
        while let Some(Visit { prefix, mut ancestors }) = queue.pop_front() {
            let group = format!("/{prefix}");
            let label = || format!("{:?}: group {group:?}", self.path());
            let identify = || Identity::of(&*self.file.group(&group)?);
            let identity = identify().with_context(label)?;
            let paths = paths_to.entry(identity.clone()).or_default();
            if ancestors.contains(&identity) || *paths == MAX_PATHS_TO_A_GROUP {
                continue;
            }
            *paths += 1;
            ancestors.push(identity);
            let is_modest = ancestors.len() <= MAX_DEPTH && names.len() <= MAX_NAMES;
            ensure!(is_modest, "{} is too deep or too large", label());
            for member in self.members(&group)? {
                let name = format!("{prefix}{member}");
                match self.file.loc_type_by_name(&name) {
                    Ok(LocationType::Group) => {
                        queue.push_back(Visit { prefix: name + "/", ancestors: ancestors.clone() })
                    }
                    // What cannot be opened must not pass for an optional array that is absent.
                    Ok(LocationType::Dataset) | Err(_) => names.push(name),
                    Ok(_) => {}
                }
            }
        }
        names.sort_by(|a, b| a.split('/').cmp(b.split('/')));
        Ok(names)
    }
}
