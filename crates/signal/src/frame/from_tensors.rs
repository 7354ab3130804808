//! From a tensor set back to a frame.

use serde_json::Value;
use wcflow_array::metadata::{Pattern, as_text};
use wcflow_core::listed;
use wcflow_core::prelude::*;

use super::{Block, Frame, integers};

/// One match object or a list. A tensor fits an object if, for each key, its metadata has an equal
/// value or one that the object's value matches as a pattern.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Value")]
pub(crate) struct Matches(Vec<Vec<Condition>>);

struct Condition {
    key: String,
    value: Value,
    pattern: Option<Pattern>,
}

impl TryFrom<Value> for Matches {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let condition = |(key, value): (String, Value)| {
            let pattern = value.as_str().and_then(|text| text.to_string().try_into().ok());
            Condition { key, value, pattern }
        };
        let conditions = |object| match object {
            Value::Object(fields) => Ok(fields.into_iter().map(condition).collect()),
            _ => Err("expected an object or a list of objects"),
        };
        let objects = if let Value::Array(objects) = value { objects } else { vec![value] };
        objects.into_iter().map(conditions).collect::<Result<_, _>>().map(Self)
    }
}

impl Condition {
    fn holds(&self, tensor: &Tensor) -> bool {
        tensor.metadata.get(&self.key).is_some_and(|own| {
            *own == self.value
                || own.as_f64().is_some_and(|number| Some(number) == self.value.as_f64())
                || self.pattern.as_ref().is_some_and(|pattern| pattern.matches(&as_text(own)))
        })
    }
}

impl Matches {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The places of the tensors that fit, in the order of the match objects, then of the set.
    pub fn places(&self, set: &TensorSet) -> Vec<usize> {
        let fits = |all: &[Condition], at: usize| all.iter().all(|c| c.holds(&set.tensors[at]));
        let fitting =
            self.0.iter().map(|all| (0..set.tensors.len()).filter(move |&at| fits(all, at)));
        fitting.flatten().collect()
    }

    fn select<'a>(&self, datatype: &str, set: &'a TensorSet) -> Vec<&'a Tensor> {
        let fitting = self.places(set).into_iter().map(|at| &set.tensors[at]);
        fitting.filter(|tensor| tensor.text("datatype") == Some(datatype)).collect()
    }

    fn require<'a>(&self, datatype: &str, set: &'a TensorSet) -> Result<Vec<&'a Tensor>> {
        let describe = |tensor: &Tensor| {
            let text = |key| tensor.text(key).unwrap_or("none");
            format!("{} (datatype {}, tag {})", text("datapath"), text("datatype"), text("tag"))
        };
        let selected = Some(self.select(datatype, set)).filter(|selected| !selected.is_empty());
        selected.with_context(|| {
            format!(
                "key {datatype:?} selects nothing; the set holds {}",
                listed(set.tensors.iter().map(describe))
            )
        })
    }
}

#[derive(Deserialize, JsonSchema)]
struct Tagged {
    /// The tag that the traces get.
    #[serde(default)]
    tag: String,
    /// The images.
    traces: Matches,
    /// The channels, which joined give one for each row of the images.
    chids: Matches,
    /// Summary values, likewise.
    #[serde(default)]
    summaries: Matches,
}

/// Makes a frame of chosen tensors of a set.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct TdmToFrame {
    /// The tensor that gives the ident, the time and the tick.
    frame: Matches,
    /// The traces.
    #[serde(default)]
    tagged_traces: Vec<Tagged>,
    /// The masks.
    #[serde(default)]
    chmasks: Matches,
}

fn number(tensor: &Tensor, key: &str) -> f64 {
    tensor.metadata.get(key).and_then(Value::as_f64).unwrap_or(0.0)
}

impl Tagged {
    fn blocks(&self, set: &TensorSet, cx: &Context) -> Result<Vec<Block>> {
        let mut channels = Vec::new();
        let mut summary = Vec::new();
        for tensor in self.chids.require("chids", set)? {
            channels.extend(integers(tensor.host()?.clone(), cx)?);
        }
        let summaries = self.summaries.select("summaries", set);
        for tensor in &summaries {
            summary.extend(tensor.host()?.clone().cast(DType::F64, cx)?.as_slice::<f64>()?);
        }
        let images = self.traces.require("traces", set)?;
        if let Some(odd) = images.iter().find(|image| image.shape().len() != 2) {
            bail!("the traces have shape {:?}; expected (channels, ticks)", odd.shape());
        }
        let rows: usize = images.iter().map(|image| image.shape()[0]).sum();
        ensure!(
            rows == channels.len(),
            "the traces have {rows} rows, but there are {} chids",
            channels.len()
        );
        ensure!(
            summaries.is_empty() || rows == summary.len(),
            "{rows} rows have {} summaries",
            summary.len()
        );

        let block = |image: &Tensor| {
            let rows = ..image.shape()[0];
            Ok(Block {
                tag: self.tag.clone(),
                channels: channels.drain(rows).collect(),
                tbin: number(image, "tbin") as i32,
                samples: image.host()?.clone().cast(DType::F32, cx)?,
                summary: (!summaries.is_empty() && !self.tag.is_empty())
                    .then(|| summary.drain(rows).collect()),
            })
        };
        images.into_iter().map(block).collect()
    }
}

impl Map for TdmToFrame {
    type In = TensorSet;
    type Out = Frame;

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn map(&mut self, set: TensorSet, cx: &Context) -> Result<Frame> {
        let heads = self.frame.require("frame", &set)?;
        if heads.len() > 1 {
            cx.warn(format_args!("key \"frame\" selects {} tensors; using the first", heads.len()));
        }
        let [ident, time, tick] = ["ident", "time", "period"].map(|key| number(heads[0], key));
        let mut frame = Frame { ident: ident as i32, time, tick, ..Frame::default() };
        for (index, tagged) in self.tagged_traces.iter().enumerate() {
            frame.append(
                tagged.blocks(&set, cx).with_context(|| format!("tagged_traces[{index}]"))?,
            )?;
        }
        for tensor in self.chmasks.select("chmasks", &set) {
            let shape = tensor.shape();
            ensure!(matches!(shape, [_, 4]), "a mask has shape {shape:?}; expected (ranges, 4)");
            let rows = integers(tensor.host()?.clone(), cx)?;
            let ranges =
                rows.as_chunks().0.iter().map(|&[_, channel, from, to]| [channel, from, to]);
            frame
                .masks
                .entry(tensor.text("label").unwrap_or_default().into())
                .or_default()
                .extend(ranges);
        }
        Ok(frame)
    }
}
