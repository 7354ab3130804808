//! BeeDepoSource.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use wcflow_core::prelude::*;

use super::{Depo, DepoSet, DepoStream};

#[derive(Deserialize)]
struct Columns {
    x: Vec<f64>,
    y: Vec<f64>,
    z: Vec<f64>,
    q: Vec<f64>,
    t: Option<Vec<f64>>,
}

/// Gives a stream of point depos from JSON files with the lists `x`, `y`, `z`, `q` and perhaps `t`,
/// in Wire-Cell's units. Each file that has depos is one event.
#[derive(Deserialize, JsonSchema)]
pub(super) struct BeeDepoSource {
    /// The files, in the current folder or on the search path.
    filelist: VecDeque<PathBuf>,
    /// With `stream`, all files are one event.
    #[serde(default)]
    policy: String,
    #[serde(skip)]
    given: i32,
}

fn read(path: &Path, cx: &Context) -> Result<Vec<Depo>> {
    let Columns { x, y, z, q, t } = wcflow_io::text::read_json(path, cx)?;
    let t = t.unwrap_or(vec![0.0; x.len()]);
    let lengths = [&x, &y, &z, &q, &t].map(Vec::len);
    ensure!(
        lengths == [x.len(); 5],
        "{path:?}: x, y, z, q and t have the lengths {lengths:?}; expected one"
    );
    let depo = |i: usize| Depo {
        time: t[i],
        charge: q[i],
        position: [x[i], y[i], z[i]],
        ..Depo::default()
    };
    Ok((0..x.len()).map(depo).collect())
}

impl Source for BeeDepoSource {
    type Out = DepoStream;

    fn open(&mut self, cx: &Context) -> Result<()> {
        for path in &mut self.filelist {
            *path = cx.search().find(&*path).unwrap_or(path.clone());
            cx.open(path)?;
        }
        Ok(())
    }

    fn next(&mut self, cx: &Context) -> Result<Option<DepoStream>> {
        let mut depos = Vec::new();
        while (depos.is_empty() || self.policy == "stream")
            && let Some(path) = self.filelist.pop_front()
        {
            depos.extend(read(&path, cx)?);
        }
        if depos.is_empty() {
            ensure!(self.given > 0, "the files of the key \"filelist\" hold no depo");
            return Ok(None);
        }
        self.given += 1;
        Ok(Some(DepoStream(DepoSet::new(self.given - 1, depos))))
    }
}
