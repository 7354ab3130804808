//! Makes a general [`Node`] of each simpler kind.

use std::path::PathBuf;

use anyhow::{Context as _, Result};

use crate::{
    Context, Cut, Data, Extent, Fusion, Item, Join, Map, Node, Outbox, Port, Ports, Separability,
    Shard, ShardRange, Sink, Source, Split,
};

/// The most ports on one side of a node.
const MAX_PORTS: usize = 100_000;

fn check_port_count(count: usize) -> Result<()> {
    anyhow::ensure!((1..=MAX_PORTS).contains(&count), "{count} ports; expected 1 to {MAX_PORTS}");
    Ok(())
}

fn only<T: Data>(mut inputs: Vec<Item>) -> Result<T> {
    inputs.pop().context("the call has no input")?.take()
}

pub(crate) struct AsSource<N>(pub N);
pub(crate) struct AsSink<N>(pub N);
pub(crate) struct AsMap<N>(pub N);
pub(crate) struct AsJoin<N>(pub N);
pub(crate) struct AsSplit<N>(pub N);

/// Passes the optional methods, but for `check`, on to the wrapped node.
macro_rules! forward_optional_methods {
    () => {
        fn open(&mut self, cx: &Context) -> Result<()> {
            self.0.open(cx)
        }

        fn output(&self) -> Option<PathBuf> {
            self.0.output()
        }

        fn fusion(&self) -> Option<Fusion> {
            self.0.fusion()
        }

        fn fuse(&mut self) {
            self.0.fuse();
        }

        fn separability(&self, cut: &Cut) -> Separability {
            self.0.separability(cut)
        }

        fn finish(&mut self, _: &mut Outbox, cx: &Context) -> Result<()> {
            self.0.finish(cx)
        }
    };
}

impl<N: Source> Node for AsSource<N> {
    forward_optional_methods!();

    fn ports(&self) -> Ports {
        Ports { inputs: vec![], outputs: vec![Port::of::<N::Out>()] }
    }

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn extent(&self) -> Option<Extent> {
        self.0.extent()
    }

    fn take_share(&mut self, shard: Shard, cx: &Context) -> Result<Option<ShardRange>> {
        self.0.take_share(shard, cx)
    }

    fn call(&mut self, _: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        match self.0.next(cx)? {
            Some(item) => out.send(0, item),
            None => {
                self.0.finish(cx)?;
                out.end();
            }
        }
        Ok(())
    }
}

impl<N: Sink> Node for AsSink<N> {
    forward_optional_methods!();

    fn ports(&self) -> Ports {
        Ports { inputs: vec![Port::of::<N::In>()], outputs: vec![] }
    }

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn call(&mut self, inputs: Vec<Item>, _: &mut Outbox, cx: &Context) -> Result<()> {
        self.0.take(only(inputs)?, cx)
    }
}

impl<N: Map> Node for AsMap<N> {
    forward_optional_methods!();

    fn ports(&self) -> Ports {
        Ports { inputs: vec![Port::of::<N::In>()], outputs: vec![Port::of::<N::Out>()] }
    }

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn call(&mut self, inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        out.send(0, self.0.map(only(inputs)?, cx)?);
        Ok(())
    }
}

impl<N: Join> Node for AsJoin<N> {
    forward_optional_methods!();

    fn ports(&self) -> Ports {
        let input = |port| Port { kind: N::In::KIND, constant: self.0.is_constant(port) };
        let inputs = (0..self.0.inputs()).map(input).collect();
        Ports { inputs, outputs: vec![Port::of::<N::Out>()] }
    }

    fn check(&self) -> Result<()> {
        self.0.check().and_then(|()| check_port_count(self.0.inputs()))
    }

    fn call(&mut self, inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let inputs = inputs.into_iter().map(Item::take).collect::<Result<_>>()?;
        out.send(0, self.0.join(inputs, cx)?);
        Ok(())
    }
}

impl<N: Split> Node for AsSplit<N> {
    forward_optional_methods!();

    fn ports(&self) -> Ports {
        let outputs = vec![Port::of::<N::Out>(); self.0.outputs()];
        Ports { inputs: vec![Port::of::<N::In>()], outputs }
    }

    fn check(&self) -> Result<()> {
        self.0.check().and_then(|()| check_port_count(self.0.outputs()))
    }

    fn call(&mut self, inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let items = self.0.split(only(inputs)?, cx)?;
        items.into_iter().enumerate().for_each(|(port, item)| out.send(port, item));
        Ok(())
    }
}
