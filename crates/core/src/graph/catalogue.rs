//! Builds every entry of a description from its keys, and resolves the references between them.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;

use anyhow::ensure;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::findings::Findings;
use crate::metadata::brief;
use crate::registry::{Factory, Keys, Loader, schema_of};
use crate::{
    Description, Device, Entry, Id, Node, Ports, Registration, Registry, Request, did_you_mean,
    keys, listed, printable,
};

/// The types that describe the run itself.
pub(crate) const RUNTIME_TYPES: [&str; 5] =
    ["wire-cell", "Pgrapher", "TbbFlow", "TbbDataFlowGraph", "Semaphore"];
/// Keys that any entry may have. Wire-Cell's jobs pass the last three everywhere, to no effect.
const COMMON_KEYS: [&str; 5] = ["device", "semaphore", "dft", "rng", "verbosity"];
/// The most ports on one side of a node.
const MAX_PORTS: usize = 100_000;
/// The most unlisted names that get a suggestion, which takes a pass over all entries.
const MAX_HINTS: usize = 20;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Main {
    apps: Vec<String>,
    #[serde(rename = "plugins")]
    _plugins: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct End {
    pub node: String,
    #[serde(default)]
    pub port: usize,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct EdgeKeys {
    pub tail: End,
    pub head: End,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct App {
    edges: Vec<Option<EdgeKeys>>,
    verbosity: Option<i64>,
    dfp: Option<String>,
    capacity: Option<NonZeroUsize>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Engine {
    max_threads: usize,
    summary: Option<i64>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Semaphore {
    concurrency: i64,
}

#[derive(Default)]
pub(super) enum Built {
    Node(Box<dyn Node>, Ports),
    Component(Loader),
    /// Its type or keys are at fault, or it is one of the runtime's own.
    #[default]
    Nothing,
}

#[derive(Clone, Default)]
struct Hint {
    text: String,
    /// The entry that was meant, if its misspelt type is the only mistake.
    misspelt: Option<usize>,
}

/// One entry, after repeats have been replaced.
pub(super) struct Member<'r> {
    pub id: Id,
    pub label: String,
    pub data: Value,
    pub registration: Option<&'r Registration>,
    pub built: Built,
    /// The components that it names.
    pub uses: Vec<usize>,
    pub request: Request,
    pub gate: Option<usize>,
}

impl Member<'_> {
    pub fn has_unknown_type(&self) -> bool {
        self.registration.is_none() && !RUNTIME_TYPES.contains(&self.id.kind.as_str())
    }
}

pub(super) struct Catalogue<'r> {
    registry: &'r Registry,
    pub members: Vec<Member<'r>>,
    index: HashMap<Id, usize>,
    /// The suggestion for each reference that is not listed.
    hints: RefCell<HashMap<String, Hint>>,
    /// The edges of each app that runs, with its label.
    pub apps: Vec<(String, Vec<EdgeKeys>)>,
    /// Every reference as written, to its component.
    pub spellings: HashMap<String, usize>,
    /// The permits of each semaphore.
    pub gates: Vec<usize>,
    pub max_threads: usize,
    pub capacity: usize,
    pub logs_timers: bool,
}

impl<'r> Catalogue<'r> {
    pub fn new(
        description: Description,
        apps: &[String],
        registry: &'r Registry,
        findings: &mut Findings,
    ) -> Self {
        let mut catalogue = Self {
            registry,
            members: Vec::new(),
            index: HashMap::new(),
            hints: RefCell::default(),
            apps: Vec::new(),
            spellings: HashMap::new(),
            gates: Vec::new(),
            max_threads: 0,
            capacity: 1,
            logs_timers: false,
        };
        let mut apps = apps.to_vec();
        let mut is_main_faulty = false;
        for entry in description.0 {
            let member = catalogue.member(entry);
            if member.id.kind == "wire-cell" {
                let faults_before = findings.faults.len();
                apps.extend(runtime_keys::<Main>(&member, findings).apps);
                is_main_faulty |= findings.faults.len() > faults_before;
            } else {
                catalogue.list(member, findings);
            }
        }
        catalogue.count_inputs();
        for index in 0..catalogue.members.len() {
            catalogue.build(index, findings);
        }
        catalogue.make_components_of_named_nodes(findings);
        catalogue.assign_gates(findings);
        if apps.is_empty() && !is_main_faulty && catalogue.find("wire-cell").is_err() {
            let example = "{type: \"wire-cell\", data: {apps: [\"Pgrapher\"]}}";
            findings.faults.push(format!("nothing to run: add the entry {example}, or pass -a"));
        }
        catalogue.choose_apps(&apps, findings);
        catalogue
    }

    fn member(&self, entry: Entry) -> Member<'r> {
        let data = keys::prepare(entry.data);
        Member {
            id: self.registry.plain(&entry.id),
            label: printable(&entry.id.to_string()),
            registration: self.registry.get_with(&entry.id.kind, &data),
            data,
            built: Built::Nothing,
            uses: Vec::new(),
            request: Request::Exactly(Device::Cpu),
            gate: None,
        }
    }

    /// A repeat replaces the earlier entry whole, as in Wire-Cell, whose jobs rely on it.
    fn list(&mut self, member: Member<'r>, findings: &mut Findings) {
        let Some(&earlier) = self.index.get(&member.id) else {
            self.index.insert(member.id.clone(), self.members.len());
            return self.members.push(member);
        };
        let old = &self.members[earlier].data;
        let new = &member.data;
        let keys = [old, new].into_iter().flat_map(Value::as_object).flat_map(|data| data.keys());
        let differing: BTreeSet<_> = keys.filter(|&key| old[key] != new[key]).collect();
        if !differing.is_empty() {
            findings.warnings.push(format!(
                "{}: listed twice with different {}; the later entry replaces the earlier",
                member.label,
                listed(differing.iter().map(|key| format!("{key:?}")))
            ));
        }
        self.members[earlier] = member;
    }

    fn lookup(&self, reference: &str) -> Option<usize> {
        self.index.get(&self.registry.plain(&Id::parse(reference))).copied()
    }

    /// The member that a reference names, or the end of a message that says it is not listed.
    pub fn find(&self, reference: &str) -> Result<usize, String> {
        if let Some(index) = self.lookup(reference) {
            return Ok(index);
        }
        let Hint { text, misspelt } = self.hint(reference);
        misspelt.ok_or_else(|| format!("{reference:?}{text}, which is not listed"))
    }

    fn hint(&self, reference: &str) -> Hint {
        let mut hints = self.hints.borrow_mut();
        if hints.len() < MAX_HINTS && !hints.contains_key(reference) {
            let wanted = Id::parse(reference);
            let is_misspelt = |member: &Member| {
                member.has_unknown_type()
                    && member.id.name == wanted.name
                    && !did_you_mean(&wanted.kind, [&member.id.kind]).is_empty()
            };
            let hint = Hint {
                text: did_you_mean(reference, self.members.iter().map(|member| &member.label)),
                misspelt: self.members.iter().position(is_misspelt),
            };
            hints.insert(reference.into(), hint);
        }
        hints.get(reference).cloned().unwrap_or_default()
    }

    fn build(&mut self, index: usize, findings: &mut Findings) {
        let Member { id, label, data, registration, .. } = &self.members[index];
        let mut fault = |message| findings.faults.push(format!("{label}: {message}"));
        let Some(registration) = registration else {
            if self.members[index].has_unknown_type() {
                let known = self.registry.names().keys().copied().chain(RUNTIME_TYPES);
                let hint = did_you_mean(&id.kind, known.collect::<BTreeSet<_>>());
                fault(format!("unknown type {:?}{hint}", id.kind));
            }
            return;
        };
        let mut survey = keys::survey(data, registration.schema(), &COMMON_KEYS);
        let built = match &registration.factory {
            Factory::Node(make) => make(data).and_then(|node| {
                let ports = node.ports();
                let count = ports.inputs.len().max(ports.outputs.len());
                ensure!(count <= MAX_PORTS, "{count} ports are more than the limit, {MAX_PORTS}");
                Ok(Built::Node(node, ports))
            }),
            Factory::Component(factory) => (factory.make)(data).map(Built::Component),
        };
        let mut built = built.unwrap_or_else(|error| {
            // A misspelt key is the likely cause of a missing one.
            let also: String =
                survey.unknown.drain(..).map(|unknown| format!("; {unknown}")).collect();
            fault(format!("{error:#}{also}"));
            Built::Nothing
        });
        let request = match &data["device"] {
            Value::Null => "cpu".parse(),
            Value::String(name) => name.parse(),
            other => brief(other).parse(),
        };
        let request = request.map_err(|error| fault(format!("key \"device\": {error}")));
        let mut uses = Vec::new();
        for reference in survey.references {
            if reference.may_be_absent && self.lookup(&reference.target).is_none() {
                continue;
            }
            match self.resolve(&reference) {
                Ok(component) => uses.push((reference.target, component)),
                Err(message) => {
                    fault(format!("key {:?} names {message}", reference.key));
                    // Loading it would only repeat the fault.
                    if matches!(built, Built::Component(_)) {
                        built = Built::Nothing;
                    }
                }
            }
        }
        findings
            .warnings
            .extend(survey.unknown.iter().map(|unknown| format!("{label}: {unknown}")));
        findings.doubts.extend(survey.unusual.iter().map(|doubt| format!("{label}: {doubt}")));

        let member = &mut self.members[index];
        member.built = built;
        member.request = request.unwrap_or(member.request);
        member.uses = uses.iter().map(|(_, component)| *component).collect();
        self.spellings.extend(uses);
    }

    /// See [`Registration::counts_inputs_in`].
    fn count_inputs(&mut self) {
        let apps = self.members.iter().filter(|member| member.registration.is_none());
        let edges = apps.filter_map(|app| app.data["edges"].as_array()).flatten();
        let mut counts = vec![0; self.members.len()];
        for head in edges.filter_map(|edge| self.lookup(edge["head"]["node"].as_str()?)) {
            counts[head] += 1;
        }
        for (member, count) in self.members.iter_mut().zip(counts) {
            if let Some(key) = member.registration.and_then(|own| own.input_count_key)
                && (member.data[key].is_null() || member.data[key] == 0)
            {
                member.data[key] = count.max(1).into();
            }
        }
    }

    /// See [`Registration::or_component`].
    fn make_components_of_named_nodes(&mut self, findings: &mut Findings) {
        for &index in self.spellings.values() {
            let Member { label, data, registration, built, .. } = &mut self.members[index];
            let factory = registration.and_then(Registration::component);
            if let (Built::Node(..), Some(factory)) = (&built, factory) {
                *built = (factory.make)(data).map(Built::Component).unwrap_or_else(|error| {
                    findings.faults.push(format!("{label}: {error:#}"));
                    Built::Nothing
                });
            }
        }
    }

    fn resolve(&self, reference: &keys::Reference) -> Result<usize, String> {
        let fits = |registration: &Registration| {
            registration.component().is_some_and(|own| own.loaded_type == reference.loaded_type)
        };
        let component = self.find(&reference.target)?;
        if self.members[component].registration.is_none_or(fits) {
            return Ok(component);
        }
        let fitting = self.registry.types().filter(|(_, r)| fits(r)).map(|(name, _)| name);
        Err(format!("{:?}; expected one of the types {}", reference.target, listed(fitting)))
    }

    /// Only a semaphore that is listed limits anything.
    fn assign_gates(&mut self, findings: &mut Findings) {
        let mut gate_of = HashMap::new();
        for (index, member) in self.members.iter().enumerate() {
            if member.id.kind == "Semaphore" {
                gate_of.insert(index, self.gates.len());
                let concurrency = runtime_keys::<Semaphore>(member, findings).concurrency;
                self.gates.push(concurrency.max(1) as usize);
            }
        }
        for index in 0..self.members.len() {
            let Member { data, label, .. } = &self.members[index];
            let name = match &data["semaphore"] {
                Value::String(name) => name.clone(),
                Value::Null => {
                    let Some(rule) = self.registry.default_semaphore else { continue };
                    let Some(name) = rule(&Id::parse(label).kind, data) else { continue };
                    name
                }
                other => {
                    let value = brief(other);
                    let fault = format!("{label}: key \"semaphore\" is {value}; expected a string");
                    findings.faults.push(fault);
                    continue;
                }
            };
            self.members[index].gate = self.lookup(&name).and_then(|s| gate_of.get(&s)).copied();
        }
    }

    fn choose_apps(&mut self, apps: &[String], findings: &mut Findings) {
        let mut seen = BTreeSet::new();
        for name in apps {
            let member = match self.find(name) {
                Ok(index) if !seen.insert(index) => continue,
                Ok(index) if self.members[index].has_unknown_type() => continue,
                Ok(index) => &self.members[index],
                Err(message) => {
                    findings.faults.push(format!("wire-cell: key \"apps\" names {message}"));
                    continue;
                }
            };
            if !["Pgrapher", "TbbFlow"].contains(&member.id.kind.as_str()) {
                let fault = format!("wire-cell: the app {name:?} is not a Pgrapher or a TbbFlow");
                findings.faults.push(fault);
                continue;
            }
            let app = runtime_keys::<App>(member, findings);
            let mut logs_timers = app.verbosity != Some(0);
            if member.id.kind == "TbbFlow"
                && let Some(engine) = self.lookup(app.dfp.as_deref().unwrap_or("TbbDataFlowGraph"))
            {
                let engine = runtime_keys::<Engine>(&self.members[engine], findings);
                self.max_threads = self.max_threads.max(engine.max_threads);
                logs_timers &= engine.summary != Some(0);
            }
            self.logs_timers |= logs_timers;
            self.capacity = self.capacity.max(app.capacity.map_or(1, |n| n.get().min(1024)));
            self.apps.push((member.label.clone(), app.edges.into_iter().flatten().collect()));
        }
    }
}

/// The keys of one of the runtime's own entries; the defaults if they are at fault.
fn runtime_keys<T: Keys + Default>(member: &Member, findings: &mut Findings) -> T {
    let Member { label, data, .. } = member;
    let unknown = keys::survey(data, &schema_of::<T>(), &[]).unknown;
    findings.warnings.extend(unknown.iter().map(|unknown| format!("{label}: {unknown}")));
    keys::parse(data).unwrap_or_else(|error| {
        findings.faults.push(format!("{label}: {error}"));
        T::default()
    })
}
