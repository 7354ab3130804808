//! A detector of ProtoDUNE-HD's size and channel numbering, made from formulas.

use std::f64::consts::PI;

use wcflow_core::prelude::*;

use wcflow_signal::geometry::{AnodeWires, Wire, WireSchema};
use wcflow_signal::response::{Field, FieldPath, FieldPlane};

const WIDTH: f64 = 2300.0;
const BOTTOM: f64 = 76.0;
const TOP: f64 = 6060.0;
/// From the vertical.
const WIRE_ANGLE: f64 = 35.7 * PI / 180.0;
/// Per induction view, and per collection face.
const WRAPPED: i32 = 800;
const STRAIGHT: i32 = 480;

/// Four two-faced anodes of 2560 channels, with wrapped U and V wires.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct GeneratedWires {}

/// Winds one conductor down round the anode. `around` is the distance along its top edge, across
/// face 0 and back across face 1; it changes by `slope` per unit of descent.
fn wind(channel: i32, mut around: f64, slope: f64, faces: &mut [Vec<Wire>; 2]) {
    let mut y = TOP;
    let mut side = (around / WIDTH).floor();
    for segment in 0.. {
        let edge = (side + f64::from(slope > 0.0)) * WIDTH;
        let drop = ((edge - around) / slope).min(y - BOTTOM);
        let face = side.rem_euclid(2.0) as usize;
        let z = |around: f64| {
            if face == 0 { around - side * WIDTH } else { (side + 1.0) * WIDTH - around }
        };
        let ends = [[z(around + slope * drop), y - drop], [z(around), y]];
        faces[face].push(Wire { channel, segment, ends });
        y -= drop;
        around = edge;
        side += slope.signum();
        if y <= BOTTOM + 1e-6 {
            return;
        }
    }
}

fn anode(ident: i32) -> AnodeWires {
    let first = ident * 2 * (WRAPPED + STRAIGHT);
    let mut views: [[Vec<Wire>; 2]; 3] = Default::default();
    for index in 0..WRAPPED {
        let around = (index as f64 + 0.5) * 2.0 * WIDTH / WRAPPED as f64;
        wind(first + (index + WRAPPED / 2) % WRAPPED, around, WIRE_ANGLE.tan(), &mut views[0]);
        wind(first + 2 * WRAPPED - 1 - index, around, -WIRE_ANGLE.tan(), &mut views[1]);
    }
    for (face, index) in (0..2).flat_map(|face| (0..STRAIGHT).map(move |index| (face, index))) {
        let z = (index as f64 + 0.5) * WIDTH / STRAIGHT as f64;
        let channel = first + 2 * WRAPPED + (1 - face) * STRAIGHT + index;
        views[2][face as usize].push(Wire { channel, segment: 0, ends: [[z, BOTTOM], [z, TOP]] });
    }
    let shift = (ident / 2) as f64 * (WIDTH + 20.0);
    views
        .iter_mut()
        .flatten()
        .flatten()
        .flat_map(|wire| &mut wire.ends)
        .for_each(|end| end[0] += shift);
    let faces = (0..2).map(|face| views.iter().map(|view| view[face].clone()).collect()).collect();
    AnodeWires { ident, faces, correction: 4 }
}

impl Component for GeneratedWires {
    type Loaded = WireSchema;

    fn load(&self, _: &Context) -> Result<WireSchema> {
        Ok(WireSchema { anodes: (0..4).map(anode).collect() })
    }
}

/// A field response by Ramo's theorem, with each wire taken as a strip between its neighbouring
/// planes, and electrons that drift straight at a constant speed.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct AnalyticResponse {}

/// Of the wires, and between the planes.
const PITCH: f64 = 4.71;
const PERIOD: f64 = 100.0;
/// From the response plane to the collection wires, and the speed on the way.
const DISTANCE: f64 = 100.0;
const SPEED: f64 = 1.565e-3;
/// The share of a strip's potential that an electron sees as it passes between wires.
const PASSING: f64 = 0.4;
/// What the nearest induction wire's potential changes by over the whole drift, since no plane
/// shields fully. Deconvolution divides by this net charge, so it must not be 0.
const LEAK: f64 = 0.002;

/// The weighting potential of a strip, `depth` pitches from its plane and `across` from its middle.
fn potential(depth: f64, across: f64) -> f64 {
    let rise = (PI / 2.0 * (1.0 - depth.abs().clamp(1e-9, 1.0))).tan();
    let edge = |offset: f64| (rise * (PI / 2.0 * (across + offset)).tanh()).atan();
    (edge(0.5) - edge(-0.5)) / PI
}

fn path(plane: i64, wire: i32, impact: i32) -> FieldPath {
    let offset = wire as f64 + impact as f64 / 10.0;
    // An electron on the boundary must end on one wire.
    let across = offset + if impact == -5 { 0.01 } else { 0.0 };
    let induced = |sample: usize| {
        let depth = (DISTANCE - sample as f64 * PERIOD * SPEED) / PITCH - (2 - plane) as f64;
        if plane == 2 {
            potential(depth.max(0.0), across)
        } else {
            let drifted = (sample as f64 * PERIOD * SPEED / DISTANCE).min(1.0);
            PASSING * potential(depth, across) + if wire == 0 { LEAK * drifted } else { 0.0 }
        }
    };
    let current = (0..1000).map(|sample| ((induced(sample) - induced(sample + 1)) / PERIOD) as f32);
    FieldPath { pitchpos: offset * PITCH, current: current.collect() }
}

impl Component for AnalyticResponse {
    type Loaded = Field;

    fn load(&self, cx: &Context) -> Result<Field> {
        let paths = |id| {
            (-10..=10).flat_map(|wire| (-5..=0).map(move |impact| path(id, wire, impact))).collect()
        };
        let planes = cx.collect(0..3, |id| FieldPlane { id, pitch: PITCH, paths: paths(id) });
        Ok(Field { period: PERIOD, transit: DISTANCE / SPEED, planes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use wcflow_signal::geometry::Plane;

    #[test]
    fn wires_are_evenly_spaced_and_numbered_as_in_protodune() {
        let starts = [[400, 1599, 2080], [399, 800, 1600]];
        for (planes, starts) in anode(1).faces.into_iter().zip(starts) {
            for (wires, start) in planes.into_iter().zip(starts) {
                let plane = Plane::new(wires, 2).unwrap();
                assert_eq!(plane.channels().next(), Some(2560 + start));
                for (index, wire) in plane.wires.iter().enumerate() {
                    assert!((plane.coordinate(wire.ends[0]) - index as f64 - 0.5).abs() < 1e-6);
                }
            }
        }
    }

    #[test]
    fn only_the_collecting_wire_keeps_charge() {
        for (plane, wire, impact, want) in [
            (2, 0, 0, -1.0),
            (2, 0, -5, -1.0),
            (2, 1, -5, 0.0),
            (0, 0, -2, -LEAK as f32),
            (1, 1, 0, 0.0),
        ] {
            let charge = path(plane, wire, impact).current.iter().sum::<f32>() * PERIOD as f32;
            assert!((charge - want).abs() < 1e-4, "plane {plane}, wire {wire}: {charge}");
        }
    }
}
