//! Reads Wire-Cell's depo files.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use wcflow_core::Extent;
use wcflow_core::prelude::*;
use wcflow_io::{Container, TarEvent, TarReader, ZipReader};

use super::{Depo, DepoSet};

/// Gives each set of a depo file: the rows of generation 0 of a `depo_data` and `depo_info` pair.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DepoSource {
    /// The file, in any container of frame files.
    inname: PathBuf,
    /// A factor on the charge.
    #[serde(default = "unit")]
    scale: f64,
    #[serde(skip)]
    reader: Option<Reader>,
    /// Members whose partner has not come yet.
    #[serde(skip)]
    unpaired: Vec<(Name, Array)>,
    #[serde(skip)]
    gave_set: bool,
}

fn unit() -> f64 {
    1.0
}

enum Reader {
    /// With the members still to read.
    Zip(ZipReader, VecDeque<(Name, usize)>),
    Tar(TarReader),
}

#[derive(Clone, Copy, PartialEq)]
struct Name {
    ident: i32,
    is_data: bool,
}

impl Name {
    fn parse(path: &str) -> Option<Self> {
        let name = path.rsplit(['/', '\\']).next()?.strip_prefix("depo_")?.strip_suffix(".npy")?;
        let (kind, ident) =
            name.split_once('_').filter(|(kind, _)| ["data", "info"].contains(kind))?;
        Some(Self { ident: ident.parse().ok()?, is_data: kind == "data" })
    }
}

impl DepoSource {
    fn member(&mut self, cx: &Context) -> Result<Option<(Name, Array)>> {
        loop {
            match self.reader.as_mut().context("not open")? {
                Reader::Zip(zip, members) => {
                    return members
                        .pop_front()
                        .map(|(name, index)| Ok((name, zip.array(index, cx)?)))
                        .transpose();
                }
                Reader::Tar(tar) => match tar.next(|name| Name::parse(name).is_some(), cx)? {
                    TarEvent::Member(name, Some(array)) => {
                        return Ok(Name::parse(&name).zip(Some(array)));
                    }
                    TarEvent::Member(name, None) => self.warn_of(&name, cx),
                    TarEvent::End { closed } => {
                        if !closed {
                            cx.warn(format_args!(
                                "{:?} has no closing blocks, so it may be cut short",
                                self.inname
                            ));
                        }
                        return Ok(None);
                    }
                },
            }
        }
    }

    fn warn_of(&self, member: &str, cx: &Context) {
        cx.warn(format_args!(
            "{:?}: skipping {member:?}, which is not part of a depo set",
            self.inname
        ));
    }

    fn depos(&self, data: Array, info: Array, cx: &Context) -> Result<Vec<Depo>> {
        let transposed = match (data.shape(), info.shape()) {
            ([rows, 7], [others, 4]) if rows == others => false,
            ([7, rows], [4, others]) if rows == others => true,
            (data, info) => {
                bail!("the shapes are {data:?} and {info:?}; expected (N, 7) and (N, 4)")
            }
        };
        let rows = |array: Array| array.swap_axes(0, transposed.into(), cx)?.cast(DType::F64, cx);
        let data = rows(data)?;
        let info = rows(info)?;
        let rows = data
            .as_slice::<f64>()?
            .as_chunks()
            .0
            .iter()
            .zip(info.as_slice::<f64>()?.as_chunks::<4>().0);
        let depo = |(row @ &[time, charge, x, y, z, long, tran], _): (&[f64; 7], _)| {
            ensure!(
                row.iter().all(|value| value.is_finite()),
                "a depo is {row:?}; expected finite numbers"
            );
            Ok(Depo { time, charge: charge * self.scale, position: [x, y, z], sigma: [long, tran] })
        };
        rows.filter(|(_, info)| info[2] == 0.0).map(depo).collect()
    }
}

impl Source for DepoSource {
    type Out = DepoSet;

    fn check(&self) -> Result<()> {
        Container::of(&self.inname).map(drop).context("key \"inname\"")
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.reader = Some(match Container::of(&self.inname)? {
            Container::Tar(_) => Reader::Tar(TarReader::open(&self.inname, cx)?),
            Container::Zip => {
                let zip = ZipReader::open(&self.inname, cx)?;
                let members: VecDeque<_> = zip
                    .names()
                    .zip(0..)
                    .filter_map(|(name, i)| Some((Name::parse(name)?, i)))
                    .collect();
                let others =
                    zip.names().filter(|name| Name::parse(name).is_none() && !members.is_empty());
                others.for_each(|name| self.warn_of(name, cx));
                Reader::Zip(zip, members)
            }
        });
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        let count = if let Some(Reader::Zip(_, members)) = &self.reader {
            Some(members.len() / 2)
        } else {
            None
        };
        Some(Extent { unit: "events", count })
    }

    fn next(&mut self, cx: &Context) -> Result<Option<DepoSet>> {
        while let Some((name @ Name { ident, is_data }, array)) = self.member(cx)? {
            let partner = self
                .unpaired
                .iter()
                .position(|(other, _)| *other == Name { ident, is_data: !is_data });
            let Some((_, other)) = partner.map(|index| self.unpaired.remove(index)) else {
                self.unpaired.push((name, array));
                continue;
            };
            let depos =
                if is_data { self.depos(array, other, cx) } else { self.depos(other, array, cx) };
            self.gave_set = true;
            let depos = depos.with_context(|| {
                format!("{:?}: depo_data_{ident} and depo_info_{ident}", self.inname)
            })?;
            return Ok(Some(DepoSet { ident, depos: Arc::new(depos) }));
        }
        if let Some((Name { ident, is_data }, _)) = self.unpaired.first() {
            bail!(
                "{:?}: member \"depo_{}_{ident}.npy\" is missing",
                self.inname,
                if *is_data { "info" } else { "data" }
            );
        }
        ensure!(self.gave_set, "{:?} holds no depo set", self.inname);
        Ok(None)
    }
}
