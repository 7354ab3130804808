//! The node and component types that a program knows.

use std::any::type_name;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::adapters::{AsJoin, AsMap, AsSink, AsSource, AsSplit};
use crate::context::Loaded;
use crate::{
    Backend, Component, Context, Data, Device, Id, Join, Map, Node, Ports, Sink, Source, Split,
    keys,
};

pub(crate) type Loader = Box<dyn FnOnce(&Context) -> Result<Loaded> + Send>;
pub(crate) type NodeFactory = Arc<dyn Fn(&Value) -> Result<Box<dyn Node>> + Send + Sync>;

type SemaphoreRule = fn(&str, &Value) -> Option<String>;

pub(crate) enum Factory {
    Node(NodeFactory),
    Component(ComponentFactory),
}

#[derive(Clone, Copy)]
pub(crate) struct ComponentFactory {
    pub make: fn(&Value) -> Result<Loader>,
    /// The name of the type that loading gives.
    pub loaded_type: &'static str,
}

impl ComponentFactory {
    fn of<C: Component + Keys>() -> Self {
        Self { make: loader::<C>, loaded_type: type_name::<C::Loaded>() }
    }
}

/// One registered type.
pub struct Registration {
    pub(crate) factory: Factory,
    pub(crate) device_factory: Option<NodeFactory>,
    pub(crate) aliases: Vec<&'static str>,
    pub(crate) structural: bool,
    pub(crate) needs_backend: bool,
    needs_float64: bool,
    pub(crate) shardable: bool,
    pub(crate) reusable: bool,
    pub(crate) may_wait: bool,
    /// What a node is when a key names it.
    as_component: Option<ComponentFactory>,
    pub(crate) stand_in: Option<&'static str>,
    pub(crate) input_count_key: Option<&'static str>,
    /// A key, and the type that an entry with it really has.
    namesake: Option<[&'static str; 2]>,
    signature: String,
    make_schema: fn() -> Value,
    schema: OnceLock<Value>,
}

impl Registration {
    /// Whether a device kernel of this type could run on `device`.
    pub(crate) fn suits(&self, device: Device) -> bool {
        match device {
            Device::Cpu => false,
            Device::Mps => !self.needs_float64,
            Device::TorchCpu | Device::Cuda(_) => true,
        }
    }

    /// Gives the type another name, such as Wire-Cell's.
    pub fn alias(&mut self, alias: &'static str) -> &mut Self {
        self.aliases.push(alias);
        self
    }

    /// Marks a node that only passes tensors on, so that they stay on whatever device they are.
    pub fn structural(&mut self) -> &mut Self {
        self.structural = true;
        self
    }

    /// Marks a type that needs the device back end even on the host.
    pub fn needs_backend(&mut self) -> &mut Self {
        self.needs_backend = true;
        self
    }

    /// Says whether it keeps nothing from item to item, and `wcflow merge` can join any files that
    /// it writes. Sinks and general nodes start as false, all others as true. Where shards cut an
    /// array, the node must also be [separable](crate::Separability) along that axis.
    pub fn shardable(&mut self, shardable: bool) -> &mut Self {
        self.shardable = shardable;
        self
    }

    /// Lets later runs with the same [`Resources`](crate::Resources) have this component without
    /// loading it again, until its keys or its files change. It must read only through its
    /// [`Context`], and write no output.
    pub fn reusable(&mut self) -> &mut Self {
        self.reusable = true;
        self
    }

    /// Marks a node that calls [`Context::begin_wait`], so that the run has a thread to spare for it.
    pub fn may_wait(&mut self) -> &mut Self {
        self.may_wait = true;
        self
    }

    /// Marks a node that is its own device kernel: it takes its tensors wherever it is placed.
    pub fn on_any_device(&mut self) -> &mut Self {
        if let Factory::Node(factory) = &self.factory {
            self.device_factory = Some(Arc::clone(factory));
        }
        self
    }

    /// Makes a node the component `C`, of the same keys, wherever a key names it.
    pub fn or_component<C: Component + Keys>(&mut self) -> &mut Self {
        self.as_component = Some(ComponentFactory::of::<C>());
        self
    }

    /// How it is built where a key names it.
    pub(crate) fn component(&self) -> Option<ComponentFactory> {
        match self.factory {
            Factory::Component(factory) => Some(factory),
            Factory::Node(_) => self.as_component,
        }
    }

    /// Says how it differs from the other program's type whose name it has. A run warns of that
    /// once, its report records it, and a strict run refuses it.
    pub fn stands_in(&mut self, difference: &'static str) -> &mut Self {
        self.stand_in = Some(difference);
        self
    }

    /// See [`Registration::stands_in`].
    pub fn stand_in(&self) -> Option<&'static str> {
        self.stand_in
    }

    /// Where this key is absent or 0, it becomes the number of edges that end at the node.
    pub fn counts_inputs_in(&mut self, key: &'static str) -> &mut Self {
        self.input_count_key = Some(key);
        self
    }

    /// What it takes and gives, in words.
    pub fn signature(&self) -> &str {
        &self.signature
    }

    /// Describes the ports of a general [`Node`], which cannot be told from its type.
    pub fn ports(&mut self, signature: impl Into<String>) -> &mut Self {
        self.signature = signature.into();
        self
    }

    /// Where it runs, in words; nothing for a component.
    pub fn devices(&self) -> Option<&'static str> {
        match self.factory {
            Factory::Component(_) => None,
            _ if self.structural => Some("any: it leaves tensors where they are"),
            _ if self.device_factory.is_some() => Some("cpu, and every libtorch device"),
            _ => Some("cpu"),
        }
    }

    /// Its other names.
    pub fn aliases(&self) -> &[&'static str] {
        &self.aliases
    }

    /// The JSON schema of its keys.
    pub fn schema(&self) -> &Value {
        self.schema.get_or_init(self.make_schema)
    }
}

/// A struct whose fields are configuration keys.
pub trait Keys: DeserializeOwned + JsonSchema + 'static {}
impl<T: DeserializeOwned + JsonSchema + 'static> Keys for T {}

pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::default();
    let generator = settings.with(|s| s.inline_subschemas = true).into_generator();
    generator.into_root_schema_for::<T>().into()
}

fn node_factory<K: DeserializeOwned + 'static, N: Node>(wrap: fn(K) -> N) -> NodeFactory {
    Arc::new(move |data| {
        let node = wrap(keys::parse(data)?);
        node.check()?;
        Ok(Box::new(node))
    })
}

fn loader<C: Component + Keys>(data: &Value) -> Result<Loader> {
    let component: C = keys::parse(data)?;
    component.check()?;
    Ok(Box::new(move |cx| Ok(Arc::new(component.load(cx)?))))
}

/// The types that graphs can name. Registering a name again replaces the earlier type.
#[derive(Default)]
pub struct Registry {
    types: BTreeMap<&'static str, Registration>,
    /// Every name and alias, to the plain name; built on first use.
    names: OnceLock<HashMap<&'static str, &'static str>>,
    pub(crate) backend: Option<Arc<dyn Backend>>,
    pub(crate) default_semaphore: Option<SemaphoreRule>,
}

impl Registry {
    fn add<K: JsonSchema>(&mut self, name: &'static str, factory: Factory) -> &mut Registration {
        self.names.take();
        let registration = Registration {
            factory,
            device_factory: None,
            aliases: self.types.remove(name).map(|old| old.aliases).unwrap_or_default(),
            structural: false,
            needs_backend: false,
            needs_float64: false,
            shardable: true,
            reusable: false,
            may_wait: false,
            as_component: None,
            stand_in: None,
            input_count_key: None,
            namesake: None,
            signature: "as its keys say".into(),
            make_schema: schema_of::<K>,
            schema: OnceLock::new(),
        };
        self.types.entry(name).or_insert(registration)
    }

    /// Registers a general [`Node`].
    pub fn node<N: Node + Keys>(&mut self, name: &'static str) -> &mut Registration {
        self.add::<N>(name, Factory::Node(node_factory::<N, N>(|node| node))).shardable(false)
    }

    /// Registers a general [`Node`] that is known only at run time, such as one in a plugin.
    ///
    /// `schema` is the JSON schema of its keys, and `factory` makes a node from them. The name is
    /// kept for the life of the process.
    ///
    /// ```
    /// # use wcflow_core::{Item, Node, Outbox, Port, Ports, prelude::*};
    /// struct Discard {
    ///     inputs: usize,
    /// }
    ///
    /// impl Node for Discard {
    ///     fn ports(&self) -> Ports {
    ///         Ports { inputs: vec![Port::ANY; self.inputs], outputs: Vec::new() }
    ///     }
    ///
    ///     fn call(&mut self, _: Vec<Item>, _: &mut Outbox, _: &Context) -> Result<()> {
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let schema = serde_json::json!({"properties": {"inputs": {"type": "integer"}}});
    /// let mut registry = Registry::default();
    /// registry.dynamic(String::from("Discard"), schema, |keys| {
    ///     let inputs = keys["inputs"].as_u64().context("key \"inputs\" is not a count")?;
    ///     Ok(Box::new(Discard { inputs: inputs as usize }))
    /// });
    /// let ports = registry.ports("Discard", &serde_json::json!({"inputs": 3}));
    /// assert_eq!(ports.unwrap().inputs.len(), 3);
    /// ```
    pub fn dynamic(
        &mut self,
        name: impl Into<String>,
        schema: Value,
        factory: impl Fn(&Value) -> Result<Box<dyn Node>> + Send + Sync + 'static,
    ) -> &mut Registration {
        let checked = move |keys: &Value| {
            let node = factory(keys)?;
            node.check()?;
            Ok(node)
        };
        let registration = self.add::<Value>(name.into().leak(), Factory::Node(Arc::new(checked)));
        registration.schema = schema.into();
        registration.shardable(false)
    }

    /// Registers a [`Source`].
    pub fn source<N: Source + Keys>(&mut self, name: &'static str) -> &mut Registration {
        self.add::<N>(name, Factory::Node(node_factory(AsSource::<N>)))
            .ports(format!("gives {}", N::Out::KIND))
    }

    /// Registers a [`Sink`].
    pub fn sink<N: Sink + Keys>(&mut self, name: &'static str) -> &mut Registration {
        self.add::<N>(name, Factory::Node(node_factory(AsSink::<N>)))
            .ports(format!("takes {}", N::In::KIND))
            .shardable(false)
    }

    /// Registers a [`Map`].
    pub fn map<N: Map + Keys>(&mut self, name: &'static str) -> &mut Registration {
        self.add::<N>(name, Factory::Node(node_factory(AsMap::<N>))).ports(format!(
            "{} -> {}",
            N::In::KIND,
            N::Out::KIND
        ))
    }

    /// Registers a [`Join`].
    pub fn join<N: Join + Keys>(&mut self, name: &'static str) -> &mut Registration {
        self.add::<N>(name, Factory::Node(node_factory(AsJoin::<N>))).ports(format!(
            "{}, ... -> {}",
            N::In::KIND,
            N::Out::KIND
        ))
    }

    /// Registers a [`Split`].
    pub fn split<N: Split + Keys>(&mut self, name: &'static str) -> &mut Registration {
        self.add::<N>(name, Factory::Node(node_factory(AsSplit::<N>))).ports(format!(
            "{} -> {}, ...",
            N::In::KIND,
            N::Out::KIND
        ))
    }

    /// Registers a [`Component`].
    pub fn component<C: Component + Keys>(&mut self, name: &'static str) -> &mut Registration {
        let factory = Factory::Component(ComponentFactory::of::<C>());
        self.add::<C>(name, factory).ports("none: a component, which nodes name")
    }

    /// Keeps a type on the host when it is placed on a device without float64, such as `mps`.
    pub fn needs_float64(&mut self, name: &str) {
        self.registered(name).needs_float64 = true;
    }

    /// Has an entry of the type `name` be of the type `other` if it has `key`. Its aliases keep
    /// their meaning.
    ///
    /// # Panics
    /// If `name` is not registered.
    pub fn share_name(&mut self, name: &str, key: &'static str, other: &'static str) {
        self.registered(name).namesake = Some([key, other]);
    }

    /// The type of an entry with these keys.
    pub(crate) fn get_with(&self, name: &str, keys: &Value) -> Option<&Registration> {
        let namesake = self.types.get(name).and_then(|own| own.namesake);
        let other = namesake.filter(|[key, _]| !keys[key].is_null());
        self.get(other.map_or(name, |[_, other]| other))
    }

    fn registered(&mut self, name: &str) -> &mut Registration {
        self.types.get_mut(name).unwrap_or_else(|| panic!("register {name} for the host first"))
    }

    fn add_device(&mut self, name: &str, factory: NodeFactory) {
        self.registered(name).device_factory = Some(factory);
    }

    /// Registers what runs in place of the node type `name` on a device. It takes the same keys.
    ///
    /// # Panics
    /// If `name` is not registered.
    pub fn device_node<N: Node + DeserializeOwned>(&mut self, name: &str) {
        self.add_device(name, node_factory::<N, N>(|node| node));
    }

    /// Like [`Registry::device_node`], for a [`Map`].
    pub fn device_map<N: Map + DeserializeOwned>(&mut self, name: &str) {
        self.add_device(name, node_factory(AsMap::<N>));
    }

    /// Like [`Registry::device_node`], for a [`Join`].
    pub fn device_join<N: Join + DeserializeOwned>(&mut self, name: &str) {
        self.add_device(name, node_factory(AsJoin::<N>));
    }

    /// Sets the rule that names the semaphore of an entry without the key `semaphore`. It is given
    /// the entry's type, as written, and its keys.
    pub fn set_default_semaphore(&mut self, rule: fn(&str, &Value) -> Option<String>) {
        self.default_semaphore = Some(rule);
    }

    /// Sets the library that drives devices.
    pub fn set_backend(&mut self, backend: impl Backend + 'static) {
        self.backend = Some(Arc::new(backend));
    }

    /// The library that drives devices, if this program has one.
    pub fn backend(&self) -> Option<&dyn Backend> {
        self.backend.as_deref()
    }

    /// Every type, by plain name.
    pub fn types(&self) -> impl Iterator<Item = (&'static str, &Registration)> {
        self.types.iter().map(|(name, registration)| (*name, registration))
    }

    pub(crate) fn names(&self) -> &HashMap<&'static str, &'static str> {
        self.names.get_or_init(|| {
            let aliases =
                self.types().flat_map(|(name, r)| r.aliases.iter().map(move |a| (*a, name)));
            aliases.chain(self.types.keys().map(|name| (*name, *name))).collect()
        })
    }

    /// The type with this name or alias.
    pub fn get(&self, name: &str) -> Option<&Registration> {
        self.types.get(self.names().get(name)?)
    }

    /// The ports that a node of this type has with these keys.
    pub fn ports(&self, kind: &str, data: &Value) -> Option<Ports> {
        let Factory::Node(make) = &self.get_with(kind, data)?.factory else { return None };
        Some(make(&keys::prepare(data.as_object().cloned().unwrap_or_default())).ok()?.ports())
    }

    /// The id with its type under the plain name.
    pub fn plain(&self, id: &Id) -> Id {
        let kind = self.names().get(id.kind.as_str()).copied().unwrap_or(&id.kind);
        Id { kind: kind.into(), name: id.name.clone() }
    }
}
