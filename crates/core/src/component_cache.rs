//! Keeps loaded components from one run to the next, while nothing that they depend on changes.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::Value;

use crate::context::{Environment, Loaded, Slot};
use crate::{Context, Lookup, Outputs, SearchPath, beside_target};

/// Tells the versions of a regular file apart.
#[derive(PartialEq)]
struct FileVersion {
    device: u64,
    inode: u64,
    bytes: u64,
    /// Seconds and nanoseconds. Unlike the time of modification, no program can set it back.
    changed: [i64; 2],
}

/// Something that a component looked at.
enum Question {
    File(PathBuf),
    Search(PathBuf),
    BesideTarget { link: PathBuf, name: PathBuf },
    Variable(String),
}

#[derive(PartialEq)]
enum Answer {
    Missing,
    File(FileVersion),
    Value(OsString),
    /// A pipe, a device or a folder, which may hold something else next time.
    Unknown,
}

impl Answer {
    fn of_file(path: &Path) -> Self {
        match path.metadata() {
            Err(_) => Self::Missing,
            Ok(file) if !file.is_file() => Self::Unknown,
            Ok(file) => Self::File(FileVersion {
                device: file.dev(),
                inode: file.ino(),
                bytes: file.len(),
                changed: [file.ctime(), file.ctime_nsec()],
            }),
        }
    }
}

impl Question {
    fn of(lookup: Lookup) -> Self {
        match lookup {
            Lookup::File(path) | Lookup::Piped { path, .. } => Self::File(path.into()),
            Lookup::Search(name) => Self::Search(name.into()),
            Lookup::BesideTarget { link, name } => {
                Self::BesideTarget { link: link.into(), name: name.into() }
            }
            Lookup::Variable(name) => Self::Variable(name.into()),
        }
    }

    /// Asks it on behalf of a run, which then depends on the answer and may not replace the file.
    fn ask(&self, search: &SearchPath, files: &Outputs) -> Answer {
        let path = match self {
            Self::Variable(name) => {
                return files.variable(name).map_or(Answer::Missing, Answer::Value);
            }
            Self::Search(name) => search.find(name),
            Self::File(path) => {
                files.note(Lookup::File(path));
                Some(path.clone())
            }
            Self::BesideTarget { link, name } => {
                files.note(Lookup::BesideTarget { link, name });
                beside_target(link, name)
            }
        };
        let Some(path) = path else { return Answer::Missing };
        files.add_input(&path);
        Answer::of_file(&path)
    }
}

/// What a component is made from, besides its files.
pub(crate) struct Recipe {
    pub keys: Value,
    /// The components that it names.
    pub uses: Vec<Slot>,
}

impl Recipe {
    fn matches(&self, other: &Recipe) -> bool {
        let is_same = |(own, other): (&Slot, &Slot)| match (own.get(), other.get()) {
            (Some(own), Some(other)) => Arc::ptr_eq(own, other),
            _ => false,
        };
        self.keys == other.keys && self.uses.iter().zip(&other.uses).all(is_same)
    }
}

struct Entry {
    recipe: Recipe,
    lookups: Vec<(Question, Answer)>,
    loaded: Loaded,
}

impl Entry {
    fn holds(&self, recipe: &Recipe, cx: &Context) -> bool {
        let is_unchanged = |(question, answer): &(Question, Answer)| {
            *answer != Answer::Unknown && question.ask(cx.search(), cx.files()) == *answer
        };
        self.recipe.matches(recipe) && self.lookups.iter().all(is_unchanged)
    }
}

/// One entry for each `Type:name`, so that scanning a key does not fill the memory.
#[derive(Default)]
pub(crate) struct ComponentCache(Mutex<HashMap<String, Arc<Entry>>>);

impl ComponentCache {
    /// The component of `cx` as an earlier run loaded it, if that still holds; or else `load`'s.
    pub fn get_or_load(
        &self,
        recipe: Recipe,
        cx: &Context,
        load: impl FnOnce(&Context) -> Result<Loaded>,
    ) -> Result<Loaded> {
        let earlier = self.0.lock().get(cx.label).cloned();
        if let Some(entry) = earlier.filter(|entry| entry.holds(&recipe, cx)) {
            return Ok(Arc::clone(&entry.loaded));
        }
        self.0.lock().remove(cx.label);

        let lookups = Arc::new(Mutex::new(Vec::new()));
        let outputs = Arc::new(cx.files().also_observed({
            let lookups = Arc::clone(&lookups);
            let search = cx.search().clone();
            let files = Arc::clone(cx.files());
            // Answered before the component reads, so that a change meanwhile shows next time.
            move |lookup| {
                let question = Question::of(lookup);
                let answer = question.ask(&search, &files);
                lookups.lock().push((question, answer));
            }
        }));
        let search = cx.search().clone().noted_in(Arc::clone(&outputs));
        let environment = &Environment { search, outputs, ..cx.environment.clone() };
        let loaded = load(&Context { environment, ..*cx })?;

        let lookups = std::mem::take(&mut *lookups.lock());
        let entry = Entry { recipe, lookups, loaded: Arc::clone(&loaded) };
        self.0.lock().insert(cx.label.into(), Arc::new(entry));
        Ok(loaded)
    }
}
