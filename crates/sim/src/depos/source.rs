//! Reads Wire-Cell's depo files.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Extent, Shard, ShardRange};
use wcflow_io::{Container, TarEvent, TarReader, ZipReader};

use super::{Depo, DepoSet, DepoStream};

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
    /// The place of the next set in the file.
    #[serde(skip)]
    number: i32,
    #[serde(skip)]
    is_sharded: bool,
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

/// Whether the two arrays of a set have a column for each depo, as in older files.
pub fn is_transposed(data: &Array, info: &Array) -> Result<bool> {
    match (data.shape(), info.shape()) {
        ([rows, 7], [others, 4]) if rows == others => Ok(false),
        ([7, rows], [4, others]) if rows == others => Ok(true),
        (data, info) => bail!("the shapes are {data:?} and {info:?}; expected (N, 7) and (N, 4)"),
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

    fn set(&self, ident: i32, data: Array, info: Array, cx: &Context) -> Result<DepoSet> {
        let transposed = is_transposed(&data, &info)?;
        let rows = |array: Array, dtype| array.swap_axes(0, transposed.into(), cx)?.cast(dtype, cx);
        let data = rows(data, DType::F64)?;
        let info = rows(info, DType::I32)?;
        let info = info.as_slice::<i32>()?.as_chunks::<4>().0;

        let mut depos = Vec::with_capacity(info.len());
        let mut history = Vec::<Depo>::new();
        // Each row's place among the depos or the earlier states.
        let mut places = Vec::with_capacity(info.len());
        for (index, (row, &[id, pdg, generation, _])) in
            data.as_slice::<f64>()?.as_chunks().0.iter().zip(info).enumerate()
        {
            let [time, charge, x, y, z, long, tran]: [f64; 7] = *row;
            let charge = charge * self.scale;
            let is_finite =
                row.iter().all(|value| value.is_finite()) && (charge as f32).is_finite();
            ensure!(
                is_finite || generation != 0,
                "row {index}: a depo is {row:?}; expected finite numbers"
            );
            let list = if generation == 0 { &mut depos } else { &mut history };
            places.push(list.len());
            list.push(Depo {
                time,
                charge,
                position: [x, y, z],
                sigma: [long, tran],
                id,
                pdg,
                prior: None,
            });
        }
        let mut orphans = 0;
        for (index, &[.., generation, child]) in
            info.iter().enumerate().filter(|(_, own)| own[2] != 0)
        {
            // Wire-Cell writes a state's own row for the row before it.
            let child =
                if child as usize == index { index.wrapping_sub(1) } else { child as usize };
            if generation < 0 || info.get(child).is_none_or(|own| own[2] != generation - 1) {
                orphans += 1;
                continue;
            }
            let list = if generation == 1 { &mut depos } else { &mut history };
            list[places[child]].prior = Some(places[index] as u32);
        }
        if orphans > 0 {
            cx.warn(format_args!(
                "{:?}: event {ident}: dropping {orphans} earlier states of no depo",
                self.inname
            ));
        }
        Ok(DepoSet {
            ident,
            number: self.number,
            depos: Arc::new(depos),
            history: vec![Arc::new(history)],
        })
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

    fn take_share(&mut self, shard: Shard, _: &Context) -> Result<Option<ShardRange>> {
        let Some(Reader::Zip(_, members)) = &mut self.reader else {
            bail!("{:?} is a tar, which cannot be split; save the depos as .npz", self.inname);
        };
        // Sets count in the order in which their second members come, as in a whole run.
        let mut seen = HashSet::new();
        let idents: Vec<_> =
            members.iter().map(|(name, _)| name.ident).filter(|&own| !seen.insert(own)).collect();
        ensure!(
            !idents.is_empty() && idents.len() == seen.len() && members.len() == 2 * seen.len(),
            "{:?} does not hold one depo_data and one depo_info for each set",
            self.inname
        );
        let share = shard.share(idents.len());
        let own = HashSet::<&i32>::from_iter(&idents[share.range.clone()]);
        members.retain(|(name, _)| own.contains(&name.ident));
        self.number = share.range.start as i32;
        self.is_sharded = true;
        Ok(Some(share))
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
            let (data, info) = if is_data { (array, other) } else { (other, array) };
            let set = self.set(ident, data, info, cx).with_context(|| {
                format!("{:?}: depo_data_{ident} and depo_info_{ident}", self.inname)
            })?;
            self.number += 1;
            return Ok(Some(set));
        }
        if let Some((Name { ident, is_data }, _)) = self.unpaired.first() {
            bail!(
                "{:?}: member \"depo_{}_{ident}.npy\" is missing",
                self.inname,
                if *is_data { "info" } else { "data" }
            );
        }
        ensure!(self.number > 0 || self.is_sharded, "{:?} holds no depo set", self.inname);
        Ok(None)
    }
}

#[derive(Deserialize, JsonSchema)]
struct NumpyKeys {
    /// The file.
    filename: PathBuf,
}

impl From<NumpyKeys> for DepoSource {
    fn from(NumpyKeys { filename }: NumpyKeys) -> Self {
        Self {
            inname: filename,
            scale: unit(),
            reader: None,
            unpaired: Vec::new(),
            number: 0,
            is_sharded: false,
        }
    }
}

/// Declares a source that is a [`DepoSource`] with the key `filename`.
macro_rules! numpy_loader {
    ($(#[$doc:meta])* $name:ident gives $out:ty, $wrap:expr) => {
        $(#[$doc])*
        #[derive(Deserialize, JsonSchema)]
        #[serde(from = "NumpyKeys")]
        pub(super) struct $name(DepoSource);

        impl From<NumpyKeys> for $name {
            fn from(keys: NumpyKeys) -> Self {
                Self(keys.into())
            }
        }

        impl Source for $name {
            type Out = $out;

            fn open(&mut self, cx: &Context) -> Result<()> {
                self.0.open(cx)
            }

            fn extent(&self) -> Option<Extent> {
                self.0.extent()
            }

            fn take_share(&mut self, shard: Shard, cx: &Context) -> Result<Option<ShardRange>> {
                self.0.take_share(shard, cx)
            }

            fn next(&mut self, cx: &Context) -> Result<Option<$out>> {
                Ok(self.0.next(cx)?.map($wrap))
            }
        }
    };
}

numpy_loader! {
    /// Gives each set of a depo file, as DepoSource does.
    NumpyDepoSetLoader gives DepoSet, std::convert::identity
}

numpy_loader! {
    /// Gives each set of a depo file as one event of a stream of depos.
    NumpyDepoLoader gives DepoStream, DepoStream
}
