//! The boxes that a face takes charge from.

use wcflow_signal::geometry::{Face, Plane};

/// A box: the least and the greatest x, y and z.
pub(crate) struct Volume(pub [[f64; 2]; 3]);

impl std::fmt::Display for Volume {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "x in {x:.0?}, y in {y:.0?}, z in {z:.0?}")
    }
}

/// The least and the greatest z, for axis 0, or y of a plane's wires.
fn extent(plane: &Plane, axis: usize) -> [f64; 2] {
    let values = plane.wires.iter().flat_map(|wire| wire.ends.map(|end| end[axis]));
    values.fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], x| [low.min(x), high.max(x)])
}

impl Volume {
    fn before(face: &Face, extent: impl Fn(usize) -> Option<[f64; 2]>) -> Option<Self> {
        let bounds = face.bounds?;
        let x = [bounds.anode.min(bounds.cathode), bounds.anode.max(bounds.cathode)];
        Some(Self([x, extent(1)?, extent(0)?]))
    }

    /// What wcflow's own nodes drift charge from: the space before the last plane's wires.
    pub fn of(face: &Face) -> Option<Self> {
        Self::before(face, |axis| Some(extent(face.planes.last()?, axis)))
    }

    /// Wire-Cell's sensitive volume: the space before all planes.
    pub fn sensitive(face: &Face) -> Option<Self> {
        Self::before(face, |axis| {
            let widened = |plane: &Plane| {
                let [low, high] = extent(plane, axis);
                let margin = if plane.normal[axis].abs() > 0.999 { plane.pitch / 2.0 } else { 0.0 };
                [low - margin, high + margin]
            };
            face.planes.iter().map(widened).reduce(|a, b| [a[0].max(b[0]), a[1].min(b[1])])
        })
    }

    pub fn holds(&self, point: [f64; 3]) -> bool {
        self.0.iter().zip(point).all(|(&[low, high], x)| (low..=high).contains(&x))
    }
}
