//! Pieces of error messages.

/// ` (did you mean "x"?)` for the candidate nearest to `name`, or nothing if none is near.
pub fn did_you_mean<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    let lower = name.to_lowercase();
    let limit = (lower.chars().count() / 3).clamp(1, 6);
    let distance = |candidate: &S| {
        let candidate = candidate.as_ref().to_lowercase();
        // The distance is at least the difference in length, and takes their product to find.
        let gap = lower.chars().count().abs_diff(candidate.chars().count());
        let edits = if gap > limit { gap } else { strsim::osa_distance(&lower, &candidate) };
        let short = lower.len().min(candidate.len());
        let long = lower.len().max(candidate.len());
        let part = candidate.contains(&lower) || lower.contains(&candidate);
        if part && short >= 3 && 2 * short >= long { edits.min(limit) } else { edits }
    };
    let nearest = candidates.into_iter().map(|c| (distance(&c), c)).min_by_key(|(edits, _)| *edits);
    match nearest {
        Some((edits, near)) if edits <= limit => format!(" (did you mean {:?}?)", near.as_ref()),
        _ => String::new(),
    }
}

/// The items joined by commas, cut short if there are many; `none` if there are none.
pub fn listed<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 24;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(MOST).map(|item| item.to_string()).collect();
    match (shown.len(), items.count()) {
        (0, _) => "none".into(),
        (_, 0) => shown.join(", "),
        (_, more) => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Text with its control characters spelt out, so that it cannot break a line, drive a terminal or
/// spoil an XML file.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let breaks_or_turns_line = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let is_not_xml = matches!(c, '\u{fffe}' | '\u{ffff}');
        if c.is_control() || breaks_or_turns_line || is_not_xml {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_near_misses_are_suggested() {
        let names = ["Rebaseliner", "Rebinner", "consequtive_zeros", "dim"];
        assert_eq!(did_you_mean("rebaselinr", names), " (did you mean \"Rebaseliner\"?)");
        assert!(did_you_mean("consecutive_zeros", names).contains("consequtive_zeros"));
        assert!(did_you_mean("dims", names).contains("dim"));
        assert_eq!(did_you_mean("Sharpen", names), "");
    }
}
