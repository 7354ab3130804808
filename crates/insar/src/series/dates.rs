//! Dates as MintPy writes them, and its count of years.

use jiff::civil::DateTime;

use crate::inversion::stack::parse_date;

const SECONDS_PER_DAY: f64 = 86_400.0;
pub(super) const DAYS_PER_YEAR: f64 = 365.25;

#[derive(Clone, PartialEq)]
pub(super) struct Date {
    /// With its century.
    pub text: String,
    pub time: DateTime,
}

impl Date {
    /// Takes a year of two digits too.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_uppercase();
        let century = match text.split('T').next()?.len() {
            6 if text.starts_with('9') => "19",
            6 => "20",
            _ => "",
        };
        let text = format!("{century}{text}");
        Some(Self { time: parse_date(&text)?, text })
    }

    /// MintPy's decimal year, which jumps a little at each new year. `seconds` is the time of day
    /// for a date that has none.
    pub fn year(&self, seconds: f64) -> f64 {
        let own = self.time.duration_since(self.time.start_of_day()).as_secs_f64();
        let seconds = if self.text.contains('T') { own } else { seconds };
        let days = f64::from(self.time.day_of_year() - 1) + seconds / SECONDS_PER_DAY;
        f64::from(self.time.year()) + days / DAYS_PER_YEAR
    }

    pub fn days_since(&self, other: &Self) -> f64 {
        self.time.duration_since(other.time).as_secs_f64() / SECONDS_PER_DAY
    }
}

/// Two dates joined by `_` or `-`.
pub(super) fn parse_pair(text: &str) -> Option<[Date; 2]> {
    let (first, second) = text.split_once(['_', '-'])?;
    Some([Date::parse(first)?, Date::parse(second)?])
}

/// A list as Python prints it, of items that are spelt already.
pub(super) fn python_list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

/// A list of strings as Python prints it.
pub(super) fn python_texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    python_list(texts.into_iter().map(|text| format!("'{text}'")))
}
