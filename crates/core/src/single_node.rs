//! One node outside any graph, for bindings and benchmarks.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};

use crate::context::{Environment, Meter};
use crate::pool::Pool;
use crate::registry::Factory;
use crate::{
    Backend, Context, Device, Item, Metadata, Node, Outbox, Registry, Resources, catch_panic, keys,
    listed,
};

/// A node that is called directly. It cannot name components.
pub struct SingleNode {
    node: Box<dyn Node>,
    resources: Resources,
    environment: Environment<'static>,
    meter: Meter,
    backend: Option<Arc<dyn Backend>>,
    label: String,
    device: Device,
    threads: usize,
}

impl SingleNode {
    /// Makes the node from its keys, and opens its files.
    pub fn open(
        registry: &Registry,
        kind: &str,
        keys: Metadata,
        device: Device,
        threads: usize,
    ) -> Result<Self> {
        let registration = registry.get(kind).with_context(|| format!("unknown type {kind:?}"))?;
        let others = registry.backend().map(|backend| backend.devices(device.is_gpu()));
        let others = others.into_iter().flatten().map(|(device, _)| device);
        let present: Vec<_> = [Device::Cpu].into_iter().chain(others).collect();
        if !present.contains(&device) {
            bail!("there is no device {device}; the devices present are {}", listed(present));
        }
        let falls_back = registration.device_factory.is_some() && !registration.suits(device);
        let device = if falls_back { Device::Cpu } else { device };
        let make = match (&registration.factory, &registration.device_factory, device) {
            (Factory::Node(make), _, Device::Cpu) => make,
            (_, Some(make), _) => make,
            _ => bail!("{kind} does not run on {device}"),
        };
        let node = make(&keys::prepare(keys)).with_context(|| kind.to_string())?;
        let mut single = Self {
            node,
            resources: Resources::default(),
            environment: Environment::default(),
            meter: Meter::default(),
            backend: registry.backend.clone(),
            label: kind.into(),
            device,
            threads,
        };
        single.with(1, |node, cx| node.open(cx))?;
        Ok(single)
    }

    /// Makes its calls on these threads, in place of its own.
    pub fn sharing(self, resources: &Resources) -> Self {
        Self { resources: resources.clone(), ..self }
    }

    fn with(
        &mut self,
        threads: usize,
        mut work: impl FnMut(&mut dyn Node, &Context) -> Result<()>,
    ) -> Result<()> {
        let Self { node, resources, environment, meter, backend, label, device, .. } = self;
        let outcome = Pool::with_helpers(&resources.threads, threads, |pool| {
            let cx = Context { pool, environment, meter, label, device: *device };
            catch_panic(|| match backend {
                Some(backend) => backend.call(&cx, &mut || work(&mut **node, &cx)),
                None => work(&mut **node, &cx),
            })
        });
        outcome.with_context(|| label.clone())
    }

    /// Brings the inputs to the node's device, and gives what one call makes of them.
    pub fn call(&mut self, mut inputs: Vec<Item>) -> Result<Vec<Item>> {
        let backend = self.backend.clone();
        let mut tensors = inputs.iter_mut().flat_map(Item::tensors_mut);
        // Waking the helpers takes longer than many a kernel on a GPU.
        let must_move = tensors.any(|tensor| tensor.device() != self.device);
        let mut bring = |cx: &Context| {
            let mut tensors = inputs.iter_mut().flat_map(Item::tensors_mut);
            tensors.try_for_each(|tensor| {
                tensor.move_with(cx.device(), backend.as_deref(), cx).map(drop)
            })
        };
        if backend.is_some() && must_move {
            self.with(self.threads, |_, cx| bring(cx))?;
        }
        let mut out = Outbox::default();
        self.with(self.threads, |node, cx| node.call(std::mem::take(&mut inputs), &mut out, cx))?;
        Ok(out.items.into_iter().map(|(_, item)| item).collect())
    }

    /// Ends the stream, and gives the node's files their names.
    pub fn finish(mut self) -> Result<()> {
        self.with(self.threads, |node, cx| node.finish(&mut Outbox::default(), cx))?;
        self.environment.outputs.commit()
    }
}
