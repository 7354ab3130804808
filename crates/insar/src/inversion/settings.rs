//! The options of a run: a key that is given beats the template, which beats the default.

use std::path::{Path, PathBuf};

use wcflow_core::prelude::*;
use wcflow_core::{did_you_mean, listed};

use super::template::Template;

pub(crate) const PREFIX: &str = "mintpy.networkInversion.";
const OWN_KEYS: [&str; 6] = [
    "weightFunc",
    "minNormVelocity",
    "maskDataset",
    "maskThreshold",
    "minRedundancy",
    "waterMaskFile",
];
const METHOD_KEY: &str = "mintpy.unwrapError.method";
const DATE_KEY: &str = "mintpy.reference.date";
const WEIGHTS: [&str; 4] = ["var", "fim", "coh", "no"];
const MASKS: [&str; 6] =
    ["coherence", "connectComponent", "offsetSNR", "rangeOffsetStd", "azimuthOffsetStd", "no"];
const CORRECTIONS: [(&str, &str); 4] = [
    ("no", "unwrapPhase"),
    ("bridging", "unwrapPhase_bridging"),
    ("phase_closure", "unwrapPhase_phaseClosure"),
    ("bridging+phase_closure", "unwrapPhase_bridging_phaseClosure"),
];

/// The keys that choose what is solved, and how.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Options {
    /// A MintPy template such as `smallbaselineApp.cfg`, for the keys that are not given.
    template: Option<PathBuf>,
    /// `unwrapPhase` (the default), a name that starts so, `rangeOffset` or `azimuthOffset`.
    dataset: Option<String>,
    /// `var` (the default), `fim`, `coh` or `no`.
    weight_func: Option<String>,
    /// Whether subsets of the network line up by smallest velocity (the default) or phase.
    min_norm_velocity: Option<bool>,
    /// `coherence`, `connectComponent`, `offsetSNR`, `rangeOffsetStd`, `azimuthOffsetStd` or `no`
    /// (the default).
    mask_dataset: Option<String>,
    /// The threshold on the mask dataset; 0.4 by default.
    mask_threshold: Option<f64>,
    /// The observations that each date needs for a pixel to be solved; 1 by default.
    min_redundancy: Option<f64>,
    /// An HDF5 file that is 0 on the pixels to skip, or `no` (the default).
    water_mask: Option<String>,
    /// Whether to leave out subtracting the reference pixel.
    #[serde(default)]
    skip_reference: bool,
    /// Whether to write the covariance too.
    #[serde(default)]
    calc_cov: bool,
    /// The date that the covariance is relative to, or a file that holds it.
    cov_ref_date: Option<String>,
    /// What is made least: `L2` (the default), the sum of squared misfits; or `L1`, the sum of their
    /// sizes, which resists unwrapping errors.
    norm: Option<String>,
    /// The file names of the series, its quality and its count, and perhaps of the covariance.
    names: Option<Vec<String>>,
}

/// Every option, decided.
#[derive(Clone)]
pub(crate) struct Settings {
    pub dataset: String,
    pub weight_func: &'static str,
    pub min_norm_velocity: bool,
    pub mask_dataset: Option<&'static str>,
    /// How MintPy would record having no mask dataset, which depends on whether a template has the key.
    pub no_mask: &'static str,
    pub mask_threshold: f64,
    pub min_redundancy: f64,
    pub water_mask: Option<PathBuf>,
    pub skip_reference: bool,
    /// The date as written, and where.
    pub covariance_date: Option<(String, String)>,
    pub is_l1: bool,
    /// The user's own names for the first outputs.
    pub names: Vec<String>,
}

/// In lower case without spaces, and with one word each for yes and no.
fn word(value: &str) -> String {
    match value.split_whitespace().collect::<String>().to_lowercase() {
        word if word == "true" => "yes".into(),
        word if word == "false" || word == "none" => "no".into(),
        word => word,
    }
}

/// The choice that a value names; `auto` is `default`.
pub(crate) fn choose(
    given: Option<(String, String)>,
    choices: &[&'static str],
    default: &'static str,
) -> Result<&'static str> {
    let Some((value, origin)) = given.filter(|given| word(&given.0) != "auto") else {
        return Ok(default);
    };
    choices.iter().copied().find(|choice| word(choice) == word(&value)).with_context(|| {
        let hint = did_you_mean(&value, choices);
        format!("{origin} is {value:?}{hint}; expected one of {}", listed(choices))
    })
}

fn number(given: Option<(String, String)>, default: f64) -> Result<f64> {
    let Some((value, origin)) = given.filter(|g| !matches!(&*word(&g.0), "auto" | "no")) else {
        return Ok(default);
    };
    let parsed = value.parse().ok().filter(|number: &f64| number.is_finite());
    parsed.with_context(|| format!("{origin} is {value:?}; expected a number"))
}

fn key(name: &str, value: &Option<impl ToString>) -> Option<(String, String)> {
    Some((value.as_ref()?.to_string(), format!("key {name:?}")))
}

/// A file in the folder above the stack's, where MintPy keeps its results.
pub(crate) fn above(stack: &Path, name: &str) -> PathBuf {
    stack.with_file_name("..").join(name)
}

impl Options {
    /// Options that leave all but the norm to a template.
    pub fn with_norm(norm: Option<String>) -> Self {
        Self { norm, ..Self::default() }
    }

    fn is_l1(&self) -> Result<bool> {
        Ok(choose(key("norm", &self.norm), &["L2", "L1"], "L2")? == "L1")
    }

    /// Refuses bad values of the keys themselves.
    pub fn check(&self) -> Result<()> {
        choose(key("weight_func", &self.weight_func), &WEIGHTS, "")?;
        choose(key("mask_dataset", &self.mask_dataset), &MASKS, "")?;
        let is_l1 = self.is_l1()?;
        ensure!(
            !(is_l1 && self.calc_cov),
            "key \"calc_cov\" needs the norm L2, and \"norm\" is L1"
        );
        if let Some(names) = &self.names {
            let is_plain = |name: &String| Path::new(name).file_name() == Some(name.as_ref());
            ensure!(
                matches!(names.len(), 3 | 4) && names.iter().all(is_plain),
                "key \"names\" is {names:?}; expected the names, without folders, of the series, \
                 its quality and its count, and perhaps of the covariance"
            );
        }
        if let Some(name) = &self.dataset {
            ensure!(
                name.starts_with("unwrapPhase") || name == "rangeOffset" || name == "azimuthOffset",
                "key \"dataset\" is {name:?}; expected rangeOffset, azimuthOffset or a name that \
                 starts with unwrapPhase"
            );
        }
        Ok(())
    }

    fn covariance_date(
        &self,
        template: &Template,
        stack: &Path,
        cx: &Context,
    ) -> Result<(String, String)> {
        let given = key("cov_ref_date", &self.cov_ref_date).or(template.get(DATE_KEY));
        let (value, origin) = given.filter(|given| word(&given.0) != "no").context(
            "calc_cov needs a date of the stack: give cov_ref_date, or mintpy.reference.date in \
             the template",
        )?;
        let is_auto = word(&value) == "auto";
        let file = if is_auto { above(stack, "reference_date.txt") } else { PathBuf::from(&value) };
        if !is_auto && !cx.files().is_file(&file) {
            return Ok((value, origin));
        }
        let text =
            wcflow_io::text::read(&file, cx).with_context(|| format!("{origin} is {value:?}"))?;
        let date = text.lines().find_map(|line| line.split('#').next()?.split_whitespace().next());
        Ok((date.unwrap_or_default().into(), format!("the date in {file:?}")))
    }

    pub fn settle(&self, stack: &Path, cx: &Context) -> Result<Settings> {
        let own_keys = OWN_KEYS.iter().map(|name| format!("{PREFIX}{name}"));
        let known = Vec::from_iter(own_keys.chain([METHOD_KEY, DATE_KEY].map(Into::into)));
        let template = self.template.as_ref().map(|path| Template::read(path, &known, cx));
        let template = template.transpose()?.unwrap_or_default();
        template.warn_of_case(&known, cx);
        self.settle_with(&template, stack, cx)
    }

    /// Like [`Options::settle`], with a template that is already read.
    pub fn settle_with(&self, template: &Template, stack: &Path, cx: &Context) -> Result<Settings> {
        let or =
            |own: Option<_>, name: &str| own.or_else(|| template.get(&format!("{PREFIX}{name}")));

        let dataset = self.dataset.clone().map(Ok).unwrap_or_else(|| {
            let given = template.get(METHOD_KEY);
            let method = choose(given, &CORRECTIONS.map(|own| own.0), "no")?;
            anyhow::Ok(CORRECTIONS.iter().filter(|own| own.0 == method).map(|own| own.1).collect())
        })?;
        let mask = or(key("mask_dataset", &self.mask_dataset), "maskDataset");
        let is_set = |(value, _): (String, String)| !value.eq_ignore_ascii_case("none");
        let no_mask = if or(None, "maskDataset").is_some_and(is_set) { "False" } else { "None" };
        let water_mask = or(key("water_mask", &self.water_mask), "waterMaskFile");
        let water_mask = water_mask.and_then(|(value, _)| match &*word(&value) {
            "no" | "" => None,
            "auto" => {
                let places = [PathBuf::from("waterMask.h5"), above(stack, "waterMask.h5")];
                let found = places.into_iter().find(|path| cx.files().is_file(path));
                if found.is_none() {
                    cx.notice(
                        "there is no waterMask.h5 here or in the project; no water is masked",
                    );
                }
                found
            }
            _ => Some(value.into()),
        });
        let velocity = or(key("min_norm_velocity", &self.min_norm_velocity), "minNormVelocity");
        let covariance_date = self.calc_cov.then(|| self.covariance_date(template, stack, cx));
        Ok(Settings {
            dataset,
            weight_func: choose(
                or(key("weight_func", &self.weight_func), "weightFunc"),
                &WEIGHTS,
                "var",
            )?,
            min_norm_velocity: choose(velocity, &["yes", "no"], "yes")? == "yes",
            mask_dataset: Some(choose(mask, &MASKS, "no")?).filter(|&name| name != "no"),
            no_mask,
            mask_threshold: number(
                or(key("mask_threshold", &self.mask_threshold), "maskThreshold"),
                0.4,
            )?,
            min_redundancy: number(
                or(key("min_redundancy", &self.min_redundancy), "minRedundancy"),
                1.0,
            )?,
            water_mask,
            skip_reference: self.skip_reference,
            covariance_date: covariance_date.transpose()?,
            is_l1: self.is_l1()?,
            names: self.names.clone().unwrap_or_default(),
        })
    }
}

impl Settings {
    pub fn is_phase(&self) -> bool {
        self.dataset.starts_with("unwrapPhase")
    }
}
