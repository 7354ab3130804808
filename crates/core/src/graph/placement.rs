//! Chooses each node's device.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::catalogue::{Catalogue, Member};
use super::findings::Findings;
use crate::{Backend, Device, Request, did_you_mean, listed};

/// Choices of device that override the graph's own.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// For every node.
    pub device: Option<Request>,
    /// For the nodes whose type, name or `Type:name` matches, over `device`; the last match wins.
    /// In a pattern `*` stands for any text and `?` for one character.
    pub rules: Vec<(String, Request)>,
}

fn spellings(member: &Member) -> Vec<String> {
    let aliases = member.registration.iter().flat_map(|r| r.aliases.iter().copied());
    let name = &member.id.name;
    let kinds = aliases.chain([member.id.kind.as_str()]);
    kinds.flat_map(|kind| [kind.into(), format!("{kind}:{name}")]).chain([name.clone()]).collect()
}

impl Placement {
    pub(super) fn apply(
        &self,
        catalogue: &mut Catalogue,
        nodes: &[usize],
        findings: &mut Findings,
    ) {
        // A component has no device of its own: it follows the nodes that use it.
        let mut requests = vec![Request::Exactly(Device::Cpu); catalogue.members.len()];
        for &node in nodes {
            requests[node] = self.device.unwrap_or(catalogue.members[node].request);
        }
        let names = |&node: &usize| spellings(&catalogue.members[node]);
        for (pattern, request) in &self.rules {
            let glob = wildmatch::WildMatch::new(pattern);
            let matches = |node: &&usize| names(node).iter().any(|name| glob.matches(name));
            let matched: Vec<_> = nodes.iter().filter(matches).collect();
            matched.iter().for_each(|&&node| requests[node] = *request);
            if matched.is_empty() && findings.faults.is_empty() {
                let hint = did_you_mean(pattern, nodes.iter().flat_map(names));
                findings.faults.push(format!("--place: {pattern:?}{hint} matches no node"));
            }
        }
        catalogue.members.iter_mut().zip(requests).for_each(|(member, r)| member.request = r);
    }
}

/// The device that each node asks for, all of them present.
pub(super) fn resolve(
    catalogue: &Catalogue,
    nodes: &[usize],
    backend: Option<&dyn Backend>,
) -> Result<HashMap<usize, Device>> {
    let request = |&node: &usize| catalogue.members[node].request;
    let gpus = nodes.iter().map(request).any(|r| !matches!(r, Request::Exactly(d) if !d.is_gpu()));
    let others = backend.map(|backend| backend.devices(gpus)).unwrap_or_default();
    let present: Vec<_> = [Device::Cpu].into_iter().chain(others.iter().map(|d| d.0)).collect();
    let choose = |node: &usize| match request(node) {
        Request::Auto => {
            Ok((*node, present.iter().copied().find(|d| d.is_gpu()).unwrap_or_default()))
        }
        Request::Exactly(device) if present.contains(&device) => Ok((*node, device)),
        Request::Exactly(device) => bail!(
            "{}: there is no device {device}; the devices present are {}",
            catalogue.members[*node].label,
            listed(&present)
        ),
    };
    nodes.iter().map(choose).collect()
}
