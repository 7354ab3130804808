//! The saved workspace of a Verasonics scanner. It gives frequencies in MHz, and most lengths and
//! times in wavelengths and periods of `Trans.frequency`.

use std::path::Path;

use wcflow_core::prelude::*;
use wcflow_io::mat::MatFile;

use super::description::{Acquisition, Focus, Transmit, Wave};
use super::members::{Member, Members};
use super::recording::{Format, Recording};
use super::ring::{Layout, Ring, dimensions};
use super::structs::{Struct, Structs};
use super::vector::{along, steered};

const MHZ: f64 = 1e6;

pub fn is_in(file: &MatFile) -> bool {
    file.has("RcvData") || (file.has("Trans") && file.has("Receive"))
}

/// The index in a field, which may be 0 for none.
fn index(holder: Struct, name: &str, count: usize) -> Result<Option<usize>> {
    let Some(member) = holder.optional(name)? else { return Ok(None) };
    member.only()?;
    Ok(member.indices(count)?[0])
}

fn required_index(holder: Struct, name: &str, count: usize) -> Result<usize> {
    index(holder, name, count)?.ok_or_else(|| holder.lacks(name))
}

/// An event that transmits and fills rows of the first buffer frame.
struct Shot {
    tx: usize,
    receive: usize,
}

fn shots(events: &Structs, tx: &Structs, receives: &Structs) -> Result<Vec<Shot>> {
    let tx_count = tx.count("Delay")?;
    let receive_count = receives.count("framenum")?;
    let mut shots = Vec::new();
    for event in (0..events.count("rcv")?).map(|at| events.at(at)) {
        let Some(receive) = index(event, "rcv", receive_count)? else { continue };
        let is = |name, value| {
            anyhow::Ok(receives.at(receive).scalar(name)?.is_none_or(|own| own == value))
        };
        // Mode 1 adds to rows that another event has filled.
        if is("framenum", 1.0)? && is("bufnum", 1.0)? && is("mode", 0.0)? {
            shots.extend(index(event, "tx", tx_count)?.map(|tx| Shot { tx, receive }));
        }
    }
    Ok(shots)
}

/// The length of the shortest list of transmits that, repeated, gives them all.
fn period(shots: &[Shot]) -> usize {
    let repeats = |&len: &usize| {
        shots.len().is_multiple_of(len)
            && shots.iter().zip(&shots[len..]).all(|(a, b)| a.tx == b.tx)
    };
    (1..shots.len()).find(repeats).unwrap_or(shots.len())
}

/// What every record must have alike.
#[derive(Debug, PartialEq)]
struct Sampling {
    rows: usize,
    /// Rows a second.
    rate: f64,
    fc: Option<f64>,
    mode: String,
}

impl Sampling {
    /// With the record's first row, in a buffer of so many.
    fn read(receive: Struct, buffer_rows: usize) -> Result<(Self, usize)> {
        let first = required_index(receive, "startSample", buffer_rows)?;
        let last = required_index(receive, "endSample", buffer_rows)?;
        let rate = receive.required("decimSampleRate")?.positive()?;
        let sampling = Self {
            rows: (last + 1).saturating_sub(first),
            rate: MHZ * rate / receive.if_known("quadDecim")?.unwrap_or(1.0),
            fc: receive.if_known("demodFrequency")?.map(|fc| MHZ * fc),
            mode: receive.text("sampleMode")?,
        };
        Ok((sampling, first))
    }

    fn is_complex(&self, path: &Path) -> Result<bool> {
        let Self { mode, rows, .. } = self;
        let is_complex = match mode.as_str() {
            "NS200BW" | "BS67BW" => false,
            "BS100BW" | "BS50BW" => true,
            _ => bail!(
                "{path:?}: Receive.sampleMode is {mode:?}; expected NS200BW, BS100BW, BS67BW or BS50BW"
            ),
        };
        ensure!(
            !is_complex || rows % 2 == 0,
            "{path:?}: Receive has records of {rows} rows; with {mode}, expected pairs"
        );
        Ok(is_complex)
    }
}

/// The probe's units.
struct Scale {
    frequency: f64,
    wavelength: f64,
    /// The metres in one of `Trans.units`.
    unit: f64,
}

impl Scale {
    fn read(trans: Struct, sound_speed: f64, path: &Path) -> Result<Self> {
        let frequency = MHZ * trans.required("frequency")?.positive()?;
        let wavelength = sound_speed / frequency;
        let unit = match trans.text("units")?.as_str() {
            "mm" => 1e-3,
            "wavelengths" => wavelength,
            other => bail!("{path:?}: Trans.units is {other:?}; expected mm or wavelengths"),
        };
        Ok(Self { frequency, wavelength, unit })
    }
}

fn focus(tx: Struct, scale: &Scale) -> Result<Option<Focus>> {
    let Some(distance) = tx.scalar("focus")?.filter(|&distance| distance > 0.0) else {
        return Ok(None);
    };
    let part = |member: &Option<Member>, at: usize| {
        member.as_ref().and_then(|own| own.values.get(at).copied()).unwrap_or(0.0)
    };
    let steer = tx.optional("Steer")?.map(Member::steering).transpose()?;
    let origin = tx.optional("Origin")?.map(Member::finite).transpose()?;
    let origin = [0, 1, 2].map(|axis| part(&origin, axis) * scale.wavelength);
    let direction = steered(part(&steer, 0), part(&steer, 1));
    Ok(Some(Focus { point: along(origin, direction, distance * scale.wavelength), direction }))
}

fn wave(tx: Struct, channels: usize, scale: &Scale) -> Result<Wave> {
    let delays = tx.required("Delay")?.finite()?.each(channels, "elements")?;
    let gains = tx.required("Apod")?.each(channels, "elements")?;
    let delay = |(delay, gain): (f64, f64)| (gain != 0.0).then_some(delay / scale.frequency);
    Ok(Wave::Fired {
        delays: delays.into_iter().zip(gains).map(delay).collect(),
        focus: focus(tx, scale)?,
    })
}

/// Each element's column.
fn columns(trans: Struct, channels: usize, count: usize, path: &Path) -> Result<Vec<usize>> {
    let Some(wiring) = trans.optional("ConnectorES")?.or(trans.optional("Connector")?) else {
        ensure!(
            channels <= count,
            "{path:?}: RcvData has {count} columns, but Trans has {channels} elements"
        );
        return Ok((0..channels).collect());
    };
    let columns: Vec<_> = wiring.indices(count)?.into_iter().flatten().collect();
    ensure!(
        columns.len() == channels,
        wiring.expected(format_args!("a column for each of the {channels} elements"))
    );
    Ok(columns)
}

/// `sound_speed` stands in for the file's, if that has none.
pub fn read(file: &MatFile, sound_speed: Option<f64>, cx: &Context) -> Result<Recording> {
    let path = file.path();
    let variable = |name| Structs::variable(file, name, cx);
    let trans = variable("Trans")?;
    let trans = trans.at(0);
    ensure!(
        trans.field("HVMux")?.is_none(),
        "{path:?} has Trans.HVMux; expected a probe without a multiplexer"
    );
    let resource = variable("Resource")?;
    let parameters = resource.at(0).structs("Parameters")?;
    let own_speed = parameters.map(|own| own.at(0).if_known("speedOfSound")).transpose()?.flatten();
    let speed =
        own_speed.or(sound_speed).ok_or_else(|| Format::Verasonics.lacks(path, "sound_speed"))?;
    let scale = Scale::read(trans, speed, path)?;
    let geometry = trans.required("ElementPos")?.finite()?.columns::<5>(1)?;
    let elements = geometry.iter().map(|&[x, y, z, ..]| [x, y, z].map(|own| own * scale.unit));
    let normals = geometry.iter().map(|&[.., theta, phi]| steered(theta, phi));

    let buffers = file.variable("RcvData")?.with_context(|| format!("{path:?} has no RcvData"))?;
    let first_buffer = buffers.cells()?.and_then(|cells| cells.into_iter().next());
    let numbers = first_buffer.unwrap_or(buffers).numbers()?;
    let [slots, column_count, buffer_rows] = dimensions(&numbers)?;
    let tx = variable("TX")?;
    let receives = variable("Receive")?;
    let shots = shots(&variable("Event")?, &tx, &receives)?;
    let records = shots.iter().map(|shot| Sampling::read(receives.at(shot.receive), buffer_rows));
    let (samplings, starts): (Vec<_>, Vec<_>) = records.collect::<Result<_>>()?;
    let sampling = samplings.first();
    let sampling = sampling.with_context(|| {
        format!("{path:?}: no Event transmits and receives into frame 1 of buffer 1")
    })?;
    if let Some((other, shot)) = samplings.iter().zip(&shots).find(|(own, _)| *own != sampling) {
        bail!(
            "{path:?}: Receive({}) has {other:?}; expected the first record's {sampling:?}",
            shot.receive + 1
        );
    }

    let pulses = variable("TW")?;
    let lens = trans.scalar("lensCorrection")?.unwrap_or(0.0) * scale.unit / scale.wavelength;
    let start_depth = |shot: &Shot| receives.at(shot.receive).required("startDepth")?.scalar();
    let transmit = |shot: &Shot| {
        let own = tx.at(shot.tx);
        let pulse = pulses.at(required_index(own, "waveform", u32::MAX as usize)?);
        Ok(Transmit {
            wave: wave(own, geometry.len(), &scale)?,
            t0: 2.0 * start_depth(shot)? / scale.frequency,
            delay: pulse.scalar("peak")?.map(|peak| (peak + 2.0 * lens) / scale.frequency),
        })
    };
    let count = period(&shots);
    for (shot, earlier) in shots[count..].iter().zip(&shots) {
        let is_alike = start_depth(shot)? == start_depth(earlier)?;
        ensure!(
            is_alike,
            "{path:?}: Receive({}).startDepth differs from that of the frame before",
            shot.receive + 1
        );
    }
    let transmits = shots[..count].iter().map(transmit).collect::<Result<_>>()?;

    let is_complex = sampling.is_complex(path)?;
    let ring = resource.at(0).structs("RcvBuffer")?;
    let newest = ring.map(|ring| index(ring.at(0), "lastFrame", slots)).transpose()?.flatten();
    let layout = Layout {
        columns: columns(trans, geometry.len(), column_count, path)?,
        starts,
        rows: sampling.rows,
        transmits: count,
        oldest: newest.map_or(0, |newest| newest + 1),
        is_complex,
    };
    let fs = if is_complex { sampling.rate / 2.0 } else { sampling.rate };
    let acquisition = Acquisition {
        fc: sampling.fc,
        sound_speed: own_speed,
        ..Acquisition::new(elements.collect(), normals.collect(), transmits, fs)
    };
    Ok(Recording::new(Format::Verasonics, acquisition, Ring::new(numbers, layout)?))
}
