//! Opens a file of any known format, and reads the frames and transmits that are chosen.

use std::ops::Range;
use std::path::{Path, PathBuf};

use wcflow_core::listed;
use wcflow_core::prelude::*;
use wcflow_io::mat::MatFile;
use wcflow_io::{ArrayFile, Signature, hdf5};

use super::description::Acquisition;
use super::members::Group;
use super::samples::{Extents, InMemory, Samples};
use super::{must, picmus, uff, verasonics, zea};

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Format {
    Uff,
    Picmus,
    Zea,
    Must,
    Verasonics,
    /// A plain array, with a description from elsewhere.
    Array,
}

impl Format {
    /// As its users spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uff => "UFF",
            Self::Picmus => "PICMUS",
            Self::Zea => "zea",
            Self::Must => "MUST",
            Self::Verasonics => "Verasonics",
            Self::Array => "array",
        }
    }

    /// The error for a file without the member that an argument can replace.
    pub(super) fn lacks(self, path: &Path, argument: &str) -> anyhow::Error {
        let member = match (self, argument) {
            (Self::Uff, "fc") => {
                "modulation_frequency for complex data, or pulse/center_frequency for real"
            }
            (Self::Uff, "frame_rate") => "PRF",
            (Self::Picmus, "fc") => "modulation_frequency (the challenge's own files need 5.208e6)",
            (Self::Zea, "fc") => "demodulation_frequency or center_frequency",
            (Self::Zea, "delay") => "waveforms_two_way or center_frequency",
            (Self::Zea, "frame_rate") => "time_to_next_transmit",
            (Self::Must, "fc") => "param.fc",
            (Self::Must, "frame_rate") => "param.PRF or param.PRP",
            (Self::Verasonics, "fc") => "Receive.demodFrequency",
            (Self::Verasonics, "delay") => "TW.peak",
            (Self::Verasonics, "sound_speed") => "Resource.Parameters.speedOfSound",
            (Self::Verasonics | Self::Picmus, "frame_rate") => "frame rate",
            _ => argument,
        };
        anyhow!("{path:?} has no {member}; give the argument {argument}")
    }
}

/// Which part of a file is wanted.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Choice {
    /// The name of a UFF object or a zea track, if the file has several.
    pub dataset: Option<String>,
    /// `[first, stop]`: frames `first` to `stop - 1`, from 0. By default all.
    pub frames: Option<[usize; 2]>,
    /// The transmits of each frame, from 0. By default all.
    pub transmits: Option<Vec<usize>>,
}

/// An open file of channel data.
pub struct Recording {
    /// What kind it is.
    pub format: Format,
    /// Its description, with the chosen transmits.
    pub acquisition: Acquisition,
    /// The chosen frames.
    pub frames: Range<usize>,
    path: PathBuf,
    samples: Box<dyn Samples>,
    /// The file's index of each chosen transmit, unless all are chosen.
    chosen: Option<Vec<usize>>,
    /// The carrier of each chosen transmit, if the file has one for each.
    pub(super) carriers: Vec<f64>,
}

/// The acquisitions of an HDF5 file.
pub(super) fn groups<'a>(
    file: &'a hdf5::File,
    cx: &'a Context,
) -> Result<(Format, Vec<Group<'a>>)> {
    let root = Group { file, name: String::new(), cx };
    if root.has(picmus::GROUP) {
        return Ok((Format::Picmus, vec![root.group(picmus::GROUP)]));
    }
    let tracks = zea::find(&root)?;
    Ok(if tracks.is_empty() { (Format::Uff, uff::find(&root)?) } else { (Format::Zea, tracks) })
}

fn choose<'a>(mut groups: Vec<Group<'a>>, dataset: Option<&str>, path: &Path) -> Result<Group<'a>> {
    let names = listed(groups.iter().map(|group| group.name.trim_start_matches('/')));
    if let Some(wanted) = dataset {
        let ending = format!("/{}", wanted.trim_matches('/'));
        let is_exact = groups.iter().any(|group| group.name == ending);
        groups.retain(
            |group| if is_exact { group.name == ending } else { group.name.ends_with(&ending) },
        );
        ensure!(
            !groups.is_empty(),
            "dataset is {wanted:?}, but the acquisitions of {path:?} are {names}"
        );
    }
    ensure!(
        groups.len() == 1,
        "{path:?} has several acquisitions: {names}; name one with the argument dataset"
    );
    Ok(groups.remove(0))
}

impl Recording {
    pub(super) fn new(
        format: Format,
        acquisition: Acquisition,
        samples: impl Samples + 'static,
    ) -> Self {
        Self {
            format,
            acquisition,
            frames: 0..samples.extents().frames,
            path: PathBuf::new(),
            samples: Box::new(samples),
            chosen: None,
            carriers: Vec::new(),
        }
    }

    pub(super) fn with_carriers(self, carriers: Vec<f64>) -> Self {
        Self { carriers, ..self }
    }

    /// `None` for a file of no known format.
    pub(super) fn find(
        path: &Path,
        choice: &Choice,
        sound_speed: Option<f64>,
        cx: &Context,
    ) -> Result<Option<Self>> {
        let dataset = choice.dataset.as_deref();
        let recording = match Signature::of(path, cx)? {
            Signature::Mat5 | Signature::Mat73 => {
                ensure!(
                    dataset.is_none(),
                    "dataset is given, but {path:?} is a MAT file, which has one acquisition"
                );
                match MatFile::open(path, cx)? {
                    file if verasonics::is_in(&file) => verasonics::read(&file, sound_speed, cx)?,
                    file if must::is_in(&file) => must::read(&file, cx)?,
                    _ => return Ok(None),
                }
            }
            Signature::Hdf5 | Signature::Gzip => {
                let file = hdf5::File::open(path, cx)?;
                match groups(&file, cx)? {
                    (_, groups) if groups.is_empty() => return Ok(None),
                    (Format::Picmus, groups) => picmus::read(&choose(groups, dataset, path)?)?,
                    (Format::Zea, groups) => {
                        zea::read(&choose(groups, dataset, path)?, sound_speed)?
                    }
                    (_, groups) => uff::read(&choose(groups, dataset, path)?)?,
                }
            }
            _ => return Ok(None),
        };
        recording.narrowed(path, choice).map(Some)
    }

    /// Opens a file, which is known by its content. `sound_speed` is for one that has none, but
    /// gives its lengths in wavelengths.
    pub fn open(
        path: &Path,
        choice: &Choice,
        sound_speed: Option<f64>,
        cx: &Context,
    ) -> Result<Self> {
        Self::find(path, choice, sound_speed, cx)?.with_context(|| {
            format!("{path:?} holds no channel data of a known format: UFF, PICMUS, zea, MUST or Verasonics")
        })
    }

    /// The array `data` of a file, as `(frames, transmits, channels, samples)`, with its description.
    pub(super) fn described(
        path: &Path,
        acquisition: Acquisition,
        choice: &Choice,
        cx: &Context,
    ) -> Result<Self> {
        let data = ArrayFile::open(path, cx)?.read("data", cx)?;
        let shape = data.shape();
        ensure!(
            shape.len() == 4,
            "data has shape {shape:?}; expected (frames, transmits, channels, samples)"
        );
        Self::new(Format::Array, acquisition, InMemory(data)).narrowed(path, choice)
    }

    fn narrowed(mut self, path: &Path, choice: &Choice) -> Result<Self> {
        let extents @ Extents { frames, transmits, channels, samples } = self.samples.extents();
        let shape = extents.shape(frames);
        ensure!(
            !shape.contains(&0) && samples >= 2 && self.samples.dtype() != DType::Bool,
            "{path:?} has {} data of {frames} frames, {transmits} transmits, {channels} channels and \
             {samples} samples; expected numbers, and at least 2 samples",
            self.samples.dtype()
        );
        self.acquisition.check(transmits, channels).with_context(|| format!("{path:?}"))?;
        if let Some([first, stop]) = choice.frames {
            ensure!(
                first < stop && stop <= frames,
                "frames is [{first}, {stop}]; expected [first, stop] within the {frames} frames of {path:?}"
            );
            self.frames = first..stop;
        }
        if let Some(chosen) = &choice.transmits {
            ensure!(
                !chosen.is_empty() && chosen.iter().all(|&index| index < transmits),
                "transmits is {chosen:?}; expected indices from 0 among the {transmits} transmits of {path:?}"
            );
            let all = &self.acquisition.transmits;
            self.acquisition.transmits = chosen.iter().map(|&index| all[index].clone()).collect();
            self.carriers =
                chosen.iter().filter_map(|&index| self.carriers.get(index).copied()).collect();
            self.chosen = Some(chosen.clone());
        }
        if let [first, ref others @ ..] = self.carriers[..] {
            self.acquisition.fc = others.iter().all(|&other| other == first).then_some(first);
        }
        if !self.dtype().is_complex() {
            self.acquisition.mixing_time = 0.0;
        }
        Ok(Self { path: path.into(), ..self })
    }

    /// The file's index of one of the chosen transmits.
    pub(super) fn transmit_index(&self, index: usize) -> usize {
        self.chosen.as_ref().map_or(index, |chosen| chosen[index])
    }

    /// The error for a setting that the file lacks.
    pub(super) fn lacks(&self, argument: &str) -> anyhow::Error {
        self.format.lacks(&self.path, argument)
    }

    /// The transmits, channels and samples of a frame.
    pub fn frame_shape(&self) -> [usize; 3] {
        let Extents { channels, samples, .. } = self.samples.extents();
        [self.acquisition.transmits.len(), channels, samples]
    }

    /// What [`Recording::read`] gives: int16, float32 or complex64.
    pub fn dtype(&self) -> DType {
        match self.samples.dtype() {
            DType::I8 | DType::U8 | DType::I16 => DType::I16,
            own if own.is_complex() => DType::C32,
            _ => DType::F32,
        }
    }

    /// Some of the file's frames, as `(frames, transmits, channels, samples)`.
    pub fn read(&mut self, frames: Range<usize>, cx: &Context) -> Result<Array> {
        let dtype = self.dtype();
        let is_as_given = self.samples.dtype() == dtype;
        if is_as_given && self.chosen.is_none() {
            return self.samples.read(frames, cx)?.cast(dtype, cx);
        }
        // A frame at a time, since the file's frames are larger than those given.
        let [transmits, channels, samples] = self.frame_shape();
        let mut out = Array::blank(dtype, &[frames.len(), transmits, channels, samples])?;
        let size = channels * samples * dtype.size();
        for (frame, out) in frames.zip(out.bytes_mut()?.chunks_mut(transmits * size)) {
            let all = self.samples.read(frame..frame + 1, cx)?.cast(dtype, cx)?;
            for (index, out) in out.chunks_mut(size).enumerate() {
                out.copy_from_slice(&all.bytes()[self.transmit_index(index) * size..][..size]);
            }
        }
        Ok(out)
    }

    /// Tests any checksum of the samples.
    pub fn finish(self) -> Result<()> {
        self.samples.finish()
    }
}
