//! The functions of time that a series is fitted with.

use std::f64::consts::TAU;

use faer::Mat;
use wcflow_core::prelude::*;

use super::algebra::Matrix;
use super::dates::{DAYS_PER_YEAR, Date, python_list, python_texts};
use super::settings::{DATE, Settings, finite, items};
use crate::inversion::attributes::python_float;

/// Higher orders cannot be told apart in float64.
pub(super) const MOST_ORDER: usize = 12;

/// One column of a design matrix.
#[derive(Clone)]
pub(super) enum Function {
    /// The time to this power, over its factorial.
    Power(usize),
    /// With this period in years.
    Cosine(f64),
    Sine(f64),
    Step(Date),
    /// From this onset, with this time constant in days.
    Exponential(Date, f64),
    Logarithm(Date, f64),
}

impl Function {
    /// Its value in the year `t`, when time is counted from the year `first`.
    fn at(&self, t: f64, first: f64) -> f64 {
        let since =
            |onset: &Date, days: f64| (t - onset.year(0.0)).max(0.0) / (days / DAYS_PER_YEAR);
        match self {
            Self::Power(order) => (1..=*order).map(|i| (t - first) / i as f64).product(),
            Self::Cosine(period) => (TAU * (t - first) / period).cos(),
            Self::Sine(period) => (TAU * (t - first) / period).sin(),
            Self::Step(date) => f64::from(t > date.year(0.0)),
            Self::Exponential(onset, days) => -(-since(onset, *days)).exp_m1(),
            Self::Logarithm(onset, days) => since(onset, *days).ln_1p(),
        }
    }

    /// The name of its coefficient's dataset, or the start of that name, and the unit.
    pub fn dataset(&self) -> (String, String) {
        let metres = |name: String| (name, "m".into());
        match self {
            Self::Power(0) => metres("intercept".into()),
            Self::Power(1) => ("velocity".into(), "m/year".into()),
            Self::Power(2) => ("acceleration".into(), "m/year^2".into()),
            Self::Power(order) => (format!("poly{order}"), format!("m/year^{order}")),
            Self::Cosine(period) | Self::Sine(period) => metres(match *period {
                1.0 => "annual".into(),
                0.5 => "semiAnnual".into(),
                other => format!("period{}Y", python_float(other)),
            }),
            Self::Step(date) => metres(format!("step{}", date.text)),
            Self::Exponential(onset, days) => metres(format!("exp{}Tau{days}D", onset.text)),
            Self::Logarithm(onset, days) => metres(format!("log{}Tau{days}D", onset.text)),
        }
    }

    /// Refuses one that the dates from `first` to `last` cannot show.
    pub fn check(&self, first: &Date, last: &Date) -> Result<()> {
        let (key, date, is_late_enough) = match self {
            Self::Step(date) => ("stepDate", date, date.time > first.time),
            Self::Exponential(onset, _) => ("exp", onset, true),
            Self::Logarithm(onset, _) => ("log", onset, true),
            _ => return Ok(()),
        };
        ensure!(
            is_late_enough && date.time < last.time,
            "mintpy.timeFunc.{key} has {}, but the dates used run from {} to {}",
            date.text,
            first.text,
            last.text
        );
        Ok(())
    }
}

/// A row for each year and a column for each function, with time counted from the year `first`.
pub(super) fn design(functions: &[Function], years: &[f64], first: f64) -> Matrix {
    Mat::from_fn(years.len(), functions.len(), |date, index| {
        functions[index].at(years[date], first)
    })
}

/// Keys, and their values as Python prints them.
pub(super) type Recorded = Vec<(&'static str, String)>;

/// An onset and its time constants, in whole days.
type Transient = (Date, Vec<f64>);

fn transients(settings: &Settings, key: &str) -> Result<Vec<Transient>> {
    let group = |text: &str| {
        let mut words = items(text, &[',']);
        let onset = Date::parse(words.next()?)?;
        let whole = |word| finite(word).map(f64::trunc).filter(|&days| days > 0.0);
        let days: Vec<_> = words.map(whole).collect::<Option<_>>()?;
        (!days.is_empty()).then_some((onset, days))
    };
    let expected = "an onset and times of at least 1 day, as 20190706,60,120;20200101,30";
    let groups =
        settings.parsed(key, expected, |text| items(text, &[';', '/', '|']).map(group).collect());
    Ok(groups?.unwrap_or_default())
}

/// The functions that `mintpy.timeFunc` asks for, and those keys as MintPy records them.
pub(super) fn read(settings: &Settings) -> Result<(Vec<Function>, Recorded)> {
    let order = settings.count("timeFunc.polynomial", 0, MOST_ORDER, 1)?;
    let positive = |text: &str| finite(text).filter(|&years| years > 0.0);
    let periods = settings.list("timeFunc.periodic", "a period in years, above 0", positive)?;
    let steps = settings.list("timeFunc.stepDate", DATE, Date::parse)?;
    let exponentials = transients(settings, "timeFunc.exp")?;
    let logarithms = transients(settings, "timeFunc.log")?;

    let mut functions = Vec::from_iter((0..=order).map(Function::Power));
    functions.extend(periods.iter().flat_map(|&own| [Function::Cosine(own), Function::Sine(own)]));
    functions.extend(steps.iter().cloned().map(Function::Step));
    for (onset, times) in &exponentials {
        functions.extend(times.iter().map(|&days| Function::Exponential(onset.clone(), days)));
    }
    for (onset, times) in &logarithms {
        functions.extend(times.iter().map(|&days| Function::Logarithm(onset.clone(), days)));
    }
    let spelt = |(onset, times): &Transient| {
        let words = [onset.text.clone()].into_iter().chain(times.iter().map(f64::to_string));
        python_texts(&Vec::from_iter(words))
    };
    let recorded = vec![
        ("polynomial", order.to_string()),
        ("periodic", python_list(periods.iter().map(python_float))),
        ("stepDate", python_texts(steps.iter().map(|date| &date.text))),
        ("exp", python_list(exponentials.iter().map(spelt))),
        ("log", python_list(logarithms.iter().map(spelt))),
    ];
    Ok((functions, recorded))
}
