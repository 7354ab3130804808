//! The InSAR graphs, from files to files.

mod inversion;
mod mask;
#[allow(dead_code)]
#[path = "../cli/sandbox.rs"]
mod sandbox;

use sandbox::Sandbox;
use wcflow::prelude::*;
use wcflow_io::hdf5::{File, Writer};

/// The words of `graph` with each `key=value` of `arguments`; a later key replaces an earlier.
fn words<'a>(graph: &'a str, arguments: &[&'a str]) -> Vec<&'a str> {
    let key = |argument: &'a str| argument.split('=').next();
    let by_key: std::collections::BTreeMap<_, _> = arguments.iter().map(|&a| (key(a), a)).collect();
    [graph].into_iter().chain(by_key.into_values().flat_map(|argument| ["-A", argument])).collect()
}

impl Sandbox {
    /// Starts an HDF5 file of these arrays.
    fn hdf5(&self, name: &str, arrays: &[(impl AsRef<str>, Array)]) -> Writer {
        self.write(name, "");
        let writer = Writer::new(&self.path(name), name.as_ref()).unwrap();
        arrays.iter().for_each(|(name, array)| writer.write(name.as_ref(), array).unwrap());
        writer
    }

    fn open(&self, name: &str) -> File {
        Context::standalone(1, |cx| File::open(&self.path(name), cx)).unwrap()
    }

    fn dataset(&self, file: &str, name: &str) -> Array {
        Context::standalone(1, |cx| self.open(file).dataset(name)?.read(cx)).unwrap()
    }
}
