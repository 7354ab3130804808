//! A project's templates, and the values that they give.

use std::path::{Path, PathBuf};

use wcflow_core::did_you_mean;
use wcflow_core::prelude::*;

use super::dates::Date;
use super::keys;
use crate::inversion::settings::choose;
use crate::inversion::template::{Given, Template};

pub(super) const DATE: &str = "a date, as YYYYMMDD or YYMMDD";
/// Files that a run makes. An old one may be read by an earlier step, and replaced all the same.
const OWN_FILES: [&str; 6] = [
    "waterMask.h5",
    "maskConnComp.h5",
    "avgSpatialCoh.h5",
    "maskTempCoh.h5",
    "reference_date.txt",
    "exclude_date.txt",
];

/// Keys are named without `mintpy.`.
pub(super) struct Settings {
    /// With one word each for `auto`, `yes` and `no`.
    pub template: Template,
    pub folder: PathBuf,
}

/// A file that a setting names.
#[derive(Clone)]
pub(super) struct NamedFile {
    /// As the setting has it.
    pub name: String,
    pub path: PathBuf,
    /// The setting, unless the name is the default.
    pub origin: Option<String>,
}

fn usual_word(value: &str) -> Option<&'static str> {
    match value.to_lowercase().as_str() {
        "auto" | "def" | "default" => Some("auto"),
        "yes" | "y" | "on" | "true" => Some("yes"),
        "no" | "n" | "off" | "false" => Some("no"),
        _ => None,
    }
}

/// The items of a list, which any of the `separators` part.
pub(super) fn items<'a>(text: &'a str, separators: &'a [char]) -> impl Iterator<Item = &'a str> {
    let trimmed =
        |item: &'a str| item.trim_matches(|c: char| c.is_whitespace() || "[]".contains(c));
    text.split(separators).map(trimmed).filter(|item| !item.is_empty())
}

pub(super) fn finite(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

impl NamedFile {
    /// Whether it is the project's file of this name.
    pub fn is(&self, name: &str) -> bool {
        self.name.trim_start_matches("./") == name
    }

    /// What `read` makes of it. A default file that does not exist gives nothing.
    pub fn read<T>(
        &self,
        cx: &Context,
        read: impl FnOnce(&Path, &Context) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.origin.is_none() && !self.path.exists() {
            return Ok(None);
        }
        let value = match OWN_FILES.iter().any(|own| self.is(own)) {
            true => Context::standalone(1, |apart| read(&self.path, apart)),
            false => read(&self.path, cx),
        };
        match &self.origin {
            Some(origin) => value.with_context(|| format!("{origin} is {:?}", self.name)).map(Some),
            None => value.map(Some),
        }
    }

    /// What `parse` makes of the first word of each line; `#` starts a comment.
    pub fn first_column<T>(
        &self,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
        cx: &Context,
    ) -> Result<Option<Vec<T>>> {
        self.read(cx, |path, cx| {
            let text = wcflow_io::text::read(path, cx)?;
            let lines = text.split(['\n', '\r']);
            let words = lines.filter_map(|line| line.split('#').next()?.split_whitespace().next());
            let parsed = |word| {
                parse(word).with_context(|| format!("{path:?} has {word:?}; expected {expected}"))
            };
            words.map(parsed).collect()
        })
    }
}

impl Settings {
    /// The user's template beats the project's.
    pub fn read(folder: &Path, own: Option<&Path>, cx: &Context) -> Result<Self> {
        let known = keys::all();
        let projects = folder.join("smallbaselineApp.cfg");
        let projects = cx.files().is_file(&projects).then_some(projects.as_path());
        let mut template = Template::default();
        for path in projects.into_iter().chain(own) {
            template.values.extend(Template::read(path, &known, cx)?.values);
        }
        for (key, (value, origin)) in &mut template.values {
            if key.starts_with("mintpy.") && !known.contains(key) {
                let hint = did_you_mean(key, &known);
                cx.warn(format_args!("{origin} is no key of MintPy's, and is ignored{hint}"));
            }
            if let Some(word) = usual_word(value) {
                *value = word.into();
            }
        }
        Ok(Self { template, folder: folder.into() })
    }

    /// A key's value, unless it has its default.
    pub fn given(&self, key: &str) -> Option<Given> {
        let (value, origin) = self.template.get(&format!("mintpy.{key}"))?;
        let value = if value.eq_ignore_ascii_case("none") { "no".into() } else { value };
        (value != "auto").then_some((value, origin))
    }

    /// What `parse` makes of a key's value; nothing for its default, and for `no`.
    pub fn parsed<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some((value, origin)) = self.given(key).filter(|given| given.0 != "no") else {
            return Ok(None);
        };
        parse(&value)
            .map(Some)
            .with_context(|| format!("{origin} is {value:?}; expected {expected}"))
    }

    pub fn list<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<T>> {
        let expected = format!("a list in which each is {expected}");
        let list =
            self.parsed(key, &expected, |text| items(text, &[',', ';']).map(parse).collect());
        Ok(list?.unwrap_or_default())
    }

    pub fn choice(
        &self,
        key: &str,
        choices: &[&'static str],
        default: &'static str,
    ) -> Result<&'static str> {
        let given = self.given(key).map(|(value, origin)| (value.replace('-', "_"), origin));
        choose(given, choices, default)
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.choice(key, &["yes", "no"], if default { "yes" } else { "no" })? == "yes")
    }

    pub fn number(&self, key: &str, default: f64) -> Result<f64> {
        Ok(self.parsed(key, "a number", finite)?.unwrap_or(default))
    }

    pub fn count(&self, key: &str, least: usize, most: usize, default: usize) -> Result<usize> {
        let fits = |x: &f64| x.fract() == 0.0 && (least as f64..=most as f64).contains(x);
        let expected = format!("a whole number from {least} to {most}");
        let count = self.parsed(key, &expected, |text| finite(text).filter(fits))?;
        Ok(count.map_or(default, |count| count as usize))
    }

    /// The most that something may be; 0 is no limit.
    pub fn limit(&self, key: &str) -> Result<f64> {
        let limit =
            self.parsed(key, "a number of 0 or more", |text| finite(text).filter(|&x| x >= 0.0));
        Ok(limit?.filter(|&limit| limit > 0.0).unwrap_or(f64::INFINITY))
    }

    pub fn date(&self, key: &str) -> Result<Option<Date>> {
        self.parsed(key, DATE, Date::parse)
    }

    pub fn named(&self, name: &str, origin: Option<String>) -> NamedFile {
        NamedFile { name: name.into(), path: self.folder.join(name), origin }
    }

    /// The file that a key names; nothing for `no`.
    pub fn file(&self, key: &str, default: Option<&str>) -> Option<NamedFile> {
        match self.given(key) {
            Some((value, _)) if value == "no" => None,
            Some((value, origin)) => Some(self.named(&value, Some(origin))),
            None => default.map(|name| self.named(name, None)),
        }
    }

    /// A list of dates and of files of dates. A file called `later` is left to the caller.
    pub fn dates_and_files(
        &self,
        key: &str,
        default: Option<&str>,
        later: Option<&str>,
        cx: &Context,
    ) -> Result<DateList> {
        let mut list = DateList::default();
        let Some(NamedFile { name, origin, .. }) = self.file(key, default) else { return Ok(list) };
        for item in items(&name, &[',']) {
            let file = self.named(item, origin.clone());
            if later.is_some_and(|later| file.is(later)) {
                list.names_later_file = true;
            } else if [".txt", ".cfg", ".dat"].iter().any(|ending| item.ends_with(ending)) {
                list.dates.extend(file.first_column(DATE, Date::parse, cx)?.unwrap_or_default());
            } else {
                let origin = origin.as_deref().unwrap_or(key);
                let date = Date::parse(item);
                let date = date.with_context(|| {
                    format!("{origin} has {item:?}; expected {DATE}, or a text file")
                })?;
                list.items.push(date.text.clone());
                list.dates.push(date);
                continue;
            }
            list.items.push(item.into());
        }
        Ok(list)
    }
}

/// See [`Settings::dates_and_files`].
#[derive(Default)]
pub(super) struct DateList {
    /// The dates and the files' names.
    pub items: Vec<String>,
    /// Those dates, and the ones in the files.
    pub dates: Vec<Date>,
    pub names_later_file: bool,
}

/// Warns of the dates in a key's list that are not among the stack's.
pub(super) fn warn_of_strangers(key: &str, dates: &[Date], known: &[String], cx: &Context) {
    for date in dates.iter().filter(|date| !known.contains(&date.text)) {
        cx.warn(format_args!("mintpy.{key} has {}, which is no date of the stack", date.text));
    }
}
