//! The order of a plane's channels in which neighbours on the wires are neighbouring rows.

use std::collections::{BTreeMap, BTreeSet};

use wcflow_core::prelude::*;

use crate::geometry::Anode;

/// Rows that are deconvolved together.
#[derive(Debug, PartialEq)]
pub(super) struct Group {
    pub channels: Vec<i32>,
    /// Whether the last neighbours the first, as round an anode with wrapped wires.
    pub cyclic: bool,
}

/// The chains and rings that these pairs of neighbours make; nothing if some channel has over two.
fn chains(pairs: impl Iterator<Item = [i32; 2]>) -> Option<Vec<Group>> {
    let mut neighbours = BTreeMap::<i32, BTreeSet<i32>>::new();
    for [a, b] in pairs.filter(|[a, b]| a != b) {
        neighbours.entry(a).or_default().insert(b);
        neighbours.entry(b).or_default().insert(a);
    }
    if neighbours.values().any(|others| others.len() > 2) {
        return None;
    }
    let mut starts: Vec<_> = neighbours.iter().map(|(&own, others)| (others.len(), own)).collect();
    // The ends of chains come first, so what is left over is in rings.
    starts.sort_unstable();
    let mut seen = BTreeSet::new();
    let mut groups = Vec::new();
    for (count, start) in starts {
        let first = seen.insert(start).then_some(start);
        let next = |own: &i32| neighbours[own].iter().copied().find(|&other| seen.insert(other));
        let channels: Vec<_> = std::iter::successors(first, next).collect();
        groups.extend(first.map(|_| Group { channels, cyclic: count == 2 }));
    }
    Some(groups)
}

/// A plane's groups. With `lengths` they are cut from its channels, face after face.
pub(super) fn groups(anode: &Anode, plane: usize, lengths: &[usize]) -> Result<Vec<Group>> {
    let channels = anode.plane_channels(plane);
    ensure!(!channels.is_empty(), "anode {} has no plane {plane}", anode.ident);
    if lengths.is_empty() {
        let planes = anode.faces.iter().filter_map(|face| face.planes.get(plane));
        let pairs =
            planes.flat_map(|own| own.wires.array_windows().map(|[a, b]| [a.channel, b.channel]));
        return Ok(chains(pairs).unwrap_or(vec![Group { channels, cyclic: false }]));
    }
    let count = channels.len();
    ensure!(
        lengths.iter().all(|len| (1..=count).contains(len))
            && lengths.iter().sum::<usize>() == count,
        "key \"nwires_separate_planes\" has {lengths:?} for plane {plane}, which has {count} channels"
    );
    let mut channels = channels.into_iter();
    Ok(lengths
        .iter()
        .map(|&len| Group { channels: channels.by_ref().take(len).collect(), cyclic: false })
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_make_chains_and_rings() {
        let pairs = [[5, 1], [1, 3], [3, 5], [8, 7], [9, 7], [7, 8]];
        let chain = Group { channels: vec![8, 7, 9], cyclic: false };
        let ring = Group { channels: vec![1, 3, 5], cyclic: true };
        assert_eq!(chains(pairs.into_iter()).unwrap(), [chain, ring]);
        assert!(chains([[0, 1], [0, 2], [0, 3]].into_iter()).is_none());
    }
}
