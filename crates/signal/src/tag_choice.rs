//! Which of a frame file's tags a user means. The tag of the untagged is empty.

use std::collections::BTreeSet;

use wcflow_core::prelude::*;
use wcflow_core::{did_you_mean, listed};

/// A tag without the anode's number that Wire-Cell appends: `gauss` for `gauss7`.
pub fn stem(tag: &str) -> &str {
    tag.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// A tag as the names of a file's members have it.
pub fn shown(tag: &str) -> &str {
    if tag.is_empty() { "*" } else { tag }
}

/// The tag `wanted`, or else those that append a number to it.
pub fn named(present: &BTreeSet<String>, wanted: &str) -> Result<Vec<String>> {
    let wanted = if wanted == "*" { "" } else { wanted };
    if present.contains(wanted) {
        return Ok(vec![wanted.into()]);
    }
    let numbered: Vec<_> = present.iter().filter(|tag| stem(tag) == wanted).cloned().collect();
    ensure!(
        !numbered.is_empty(),
        "there is no tag {:?}{}; the tags are {}",
        shown(wanted),
        did_you_mean(wanted, present),
        listed(present.iter().map(|tag| shown(tag)))
    );
    Ok(numbered)
}

/// The tags that hold charge, when none is named: the untagged, or else the only tag, or else
/// `gauss`.
pub fn of_charge(present: &BTreeSet<String>) -> Option<Vec<String>> {
    let stems: BTreeSet<_> = present.iter().map(|tag| stem(tag)).collect();
    let only = stems.first().copied().filter(|_| stems.len() == 1);
    [Some(""), only, Some("gauss")].into_iter().flatten().find_map(|tag| named(present, tag).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn charge_is_the_untagged_or_the_only_tag_or_gauss() {
        let chosen = |tags: &[&str]| {
            of_charge(&tags.iter().map(|tag| tag.to_string()).collect()).map(|tags| tags.join(","))
        };
        assert_eq!(chosen(&["", "gauss"]).unwrap(), "");
        assert_eq!(chosen(&["dnnsp2"]).unwrap(), "dnnsp2");
        assert_eq!(chosen(&["gauss0", "gauss1", "wiener0"]).unwrap(), "gauss0,gauss1");
        assert_eq!(chosen(&["raw", "wiener"]), None);
    }
}
