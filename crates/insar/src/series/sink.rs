//! Writes every result of a project.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::time::SystemTime;

use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Reserved, Strings, Writer};

use super::residuals::{NOISY_DATES, Noise, QUIETEST_DATE};
use super::scene::Scene;
use crate::inversion::sink::{create_file, require_folder};

/// Writes the scenes' series and maps under MintPy's names, with the text files and `summary.h5`.
#[derive(Deserialize, JsonSchema)]
pub struct ProjectSink {
    /// The folder; it is made if missing, and other files in it stay.
    output: PathBuf,
    #[serde(skip)]
    files: BTreeMap<String, Writer>,
    /// In the order of a scene's rasters.
    #[serde(skip)]
    datasets: Vec<Reserved>,
    #[serde(skip)]
    last: Option<Scene>,
}

fn flags(values: impl IntoIterator<Item = bool>) -> Result<Array> {
    let values = Vec::from_iter(values.into_iter().map(Bool::from));
    Array::from_slice(&[values.len()], &values)
}

/// The names and contents of the text files.
fn texts(scene: &Scene, noise: &Noise) -> Result<Vec<(String, String)>> {
    let line = |&date: &usize| format!("{}\n", scene.survey.dates[date].text);
    let residuals = &scene.residuals.last().context("there are no residuals")?.layer.file;
    let mut table = format!("# Root mean square of {residuals} at each date\n# Date\tRMS (m)\n");
    for (date, rms) in scene.survey.dates.iter().zip(&noise.rms) {
        writeln!(table, "{}\t{}", date.text, *rms as f32)?;
    }
    let mut texts = vec![
        (format!("rms_{}.txt", residuals.trim_end_matches(".h5")), table),
        (QUIETEST_DATE.into(), line(&noise.quietest)),
    ];
    if !noise.noisy.is_empty() {
        texts.push((NOISY_DATES.into(), noise.noisy.iter().map(line).collect()));
    }
    Ok(texts)
}

impl ProjectSink {
    fn create(&mut self, scene: &Scene, cx: &Context) -> Result<()> {
        for raster in scene.rasters() {
            let layer = &raster.layer;
            let values = raster.values.load()?;
            let leading = &values.shape()[..values.shape().len() - 2];
            if !self.files.contains_key(&layer.file) {
                let writer = create_file(&self.output, layer, leading.len(), &scene.product, cx)?;
                self.files.insert(layer.file.clone(), writer);
            }
            let writer = &self.files[&layer.file];
            let shape = [leading, &scene.product.shape].concat();
            self.datasets.push(writer.reserve(&layer.dataset, values.dtype(), &shape)?);
            if let Some(unit) = &raster.unit {
                writer.set_attribute(&layer.dataset, "UNIT", &unit.as_str().into())?;
            }
        }
        Ok(())
    }

    fn summary(&self, scene: &Scene, cx: &Context) -> Result<Writer> {
        let survey = &scene.survey;
        let stack = &survey.stack;
        let writer = Writer::create(&self.output.join("summary.h5"), cx)?;
        let is_kept = (0..stack.shape[0]).map(|m| stack.kept.binary_search(&m).is_ok());
        writer.write("dropIfgram", &flags(is_kept)?)?;
        let all = &survey.project.stack;
        let dates =
            Vec::from_iter(all.network.pairs().as_flattened().iter().map(|&k| &all.dates[k]));
        writer.write_text("date", &[stack.shape[0], 2], &dates, Strings::Fixed)?;
        writer.write("bperp", &Array::from_slice(&[stack.shape[0]], &all.baselines(cx)?)?)?;
        writer.write(
            "referencePixel",
            &Array::from_slice(&[2], &survey.reference()?.map(|i| i as i64))?,
        )?;
        let date = &survey.dates[scene.reference_date].text;
        writer.write_text("referenceDate", &[1], &[date], Strings::Fixed)?;
        if let Some(noise) = &scene.noise {
            let rms = Vec::from_iter(noise.rms.iter().map(|&rms| rms as f32));
            writer.write("rms", &Array::from_slice(&[rms.len()], &rms)?)?;
        }
        if !scene.dates_used.is_empty() {
            writer.write("dateUsed", &flags(scene.dates_used.iter().copied())?)?;
        }
        Ok(writer)
    }
}

impl Sink for ProjectSink {
    type In = Scene;

    fn open(&mut self, _: &Context) -> Result<()> {
        require_folder(&self.output)
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.output.join("wcflow"))
    }

    fn take(&mut self, scene: Scene, cx: &Context) -> Result<()> {
        if self.datasets.is_empty() {
            self.create(&scene, cx)?;
        }
        let first = scene.rows.start;
        let rasters = Vec::from_iter(scene.rasters().zip(&self.datasets));
        let written = cx.collect(rasters, |(raster, dataset)| {
            let values = raster.values.load()?;
            dataset.write(&[0, first, 0][3 - values.shape().len()..], &values)
        });
        written.into_iter().collect::<Result<()>>()?;
        self.last = Some(scene);
        Ok(())
    }

    fn finish(&mut self, cx: &Context) -> Result<()> {
        let Some(scene) = self.last.take() else { return Ok(()) };
        let summary = self.summary(&scene, cx)?;
        self.files.insert("summary.h5".into(), summary);
        let mut names = Vec::from_iter(self.files.keys().cloned());
        std::mem::take(&mut self.files).into_values().try_for_each(Writer::finish)?;
        let texts = scene.noise.as_ref().map(|noise| texts(&scene, noise)).transpose()?;
        for (name, text) in texts.unwrap_or_default() {
            let path = self.output.join(&name);
            cx.create(&path)?
                .file
                .write_all(text.as_bytes())
                .with_context(|| format!("cannot write {path:?}"))?;
            names.push(name);
        }
        // MintPy repeats a step whose output is older than its input.
        let now = SystemTime::now();
        for path in names.iter().filter_map(|name| cx.files().temporary(&self.output.join(name))) {
            std::fs::File::options().write(true).open(path)?.set_modified(now)?;
        }
        let stale = self.output.join(NOISY_DATES);
        if scene.noise.is_some_and(|noise| noise.noisy.is_empty()) && stale.is_file() {
            std::fs::remove_file(&stale).with_context(|| format!("cannot remove {stale:?}"))?;
        }
        Ok(())
    }
}
