//! What follows from a field response: whether a plane collects, and when charge arrives.

use wcflow_core::prelude::*;

use super::{Field, FieldPlane, Kernel};
use crate::usual;

/// A plane collects if it keeps over this share of the most charge that it ever sees. The
/// induction planes of real responses keep under 0.3, and the collecting ones over 0.8.
const COLLECTED_SHARE: f64 = 0.6;

/// A plane is faint if the most charge that it sees is under this share of the strongest plane's.
/// Induction planes have about a half.
const FAINT_SHARE: f64 = 0.25;

/// The charge that a plane's wires see of electrons from all paths, as magnitudes.
struct Charge {
    peak: f64,
    kept: f64,
}

impl FieldPlane {
    /// The sum of all paths' currents.
    fn current(&self) -> Vec<f64> {
        let mut current = vec![0.0; self.paths[0].current.len()];
        for path in &self.paths {
            current.iter_mut().zip(&path.current).for_each(|(sum, &x)| *sum += f64::from(x));
        }
        current
    }

    fn charge(&self) -> Charge {
        let mut charge: f64 = 0.0;
        let mut peak: f64 = 0.0;
        for sample in self.current() {
            charge += sample;
            peak = peak.max(charge.abs());
        }
        Charge { peak, kept: charge.abs() }
    }

    /// Whether the plane collects the drifting charge, and so gives pulses of one sign.
    pub fn collects(&self) -> bool {
        let Charge { peak, kept } = self.charge();
        kept > COLLECTED_SHARE * peak
    }
}

/// What a plane sees of the drifting charge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PlaneKind {
    /// It drifts past.
    Induction,
    /// It ends there.
    Collection,
    /// It hardly comes near, since an earlier plane collects it.
    Faint,
}

impl Field {
    /// When the current on the last plane is highest, which is about when the charge arrives.
    fn peak_time(&self) -> f64 {
        let current = self.planes.last().map(FieldPlane::current).unwrap_or_default();
        let peak =
            (0..current.len()).max_by(|&a, &b| current[a].abs().total_cmp(&current[b].abs()));
        peak.unwrap_or(0) as f64 * self.period
    }

    /// The whole ticks from the response plane to the wires, plus an offset; at least 0.
    pub(crate) fn delay(&self, offset: f64, tick: f64) -> i64 {
        let transit = if self.transit.is_finite() { self.transit } else { self.peak_time() };
        (((transit + offset) / tick) as i64).max(0)
    }

    fn kind(&self, id: i64) -> Result<PlaneKind> {
        let plane = self.plane(id)?;
        let strongest = self.planes.iter().map(|plane| plane.charge().peak).fold(0.0, f64::max);
        Ok(if plane.collects() {
            PlaneKind::Collection
        } else if plane.charge().peak < FAINT_SHARE * strongest {
            PlaneKind::Faint
        } else {
            PlaneKind::Induction
        })
    }

    /// The numbers of the planes that collect charge.
    pub(crate) fn collecting_planes(&self) -> Vec<usize> {
        self.planes.iter().filter(|plane| plane.collects()).map(|plane| plane.id as usize).collect()
    }
}

/// One plane of a field response.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ResponsePlane {
    /// The field response.
    field_response: Ref<Field>,
    /// 0 for U, 1 for V, 2 for W.
    plane_index: i64,
}

impl ResponsePlane {
    /// The kind of the plane that a key names. Without one, it is taken for an induction plane.
    pub fn kind(plane: Option<&Self>, cx: &Context) -> Result<PlaneKind> {
        let Some(plane) = plane else { return Ok(PlaneKind::Induction) };
        cx.get(&plane.field_response)?.kind(plane.plane_index).context("key \"plane.plane_index\"")
    }
}

/// One of two kernels, by whether a plane collects charge.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct KernelByPlane {
    /// The plane.
    plane: ResponsePlane,
    /// The kernel for a plane that charge drifts past.
    induction: Ref<Kernel>,
    /// The kernel for a plane that collects it.
    collection: Ref<Kernel>,
}

impl Component for KernelByPlane {
    type Loaded = Kernel;

    fn load(&self, cx: &Context) -> Result<Kernel> {
        let chosen = match ResponsePlane::kind(Some(&self.plane), cx)? {
            PlaneKind::Collection => &self.collection,
            PlaneKind::Induction | PlaneKind::Faint => &self.induction,
        };
        Ok(Kernel::clone(&*cx.get(chosen)?))
    }
}

/// How much later than at the response plane deconvolved charge is shown.
#[doc(hidden)]
pub struct Delay {
    pub ticks: i64,
    pub period: f64,
}

/// The whole ticks that charge takes from the response plane to the wires, plus an offset.
///
/// Deconvolution puts charge at the time when it crossed the response plane. Rolling by this delay
/// puts it where Wire-Cell's OmnibusSigProc does.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DriftDelay {
    /// Gives the time from the response plane to the wires: its origin over its speed or, without
    /// those, when its current peaks.
    field_response: Ref<Field>,
    /// The detector's own offset, which is added to that time.
    #[serde(default)]
    #[schemars(extend("x-usual" = usual::duration().or_zero()))]
    ctoffset: f64,
    /// The sample period.
    #[schemars(extend("x-usual" = usual::tick()))]
    period: f64,
}

impl Component for DriftDelay {
    type Loaded = Delay;

    fn check(&self) -> Result<()> {
        crate::require_positive("period", self.period)
    }

    fn load(&self, cx: &Context) -> Result<Delay> {
        let ticks = cx.get(&self.field_response)?.delay(self.ctoffset, self.period);
        Ok(Delay { ticks, period: self.period })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::response::FieldPath;

    fn plane(id: i64, current: &[f32]) -> FieldPlane {
        let path = FieldPath { pitchpos: 0.0, current: current.to_vec() };
        FieldPlane { id, pitch: 5.0, paths: vec![path] }
    }

    #[test]
    fn a_planes_kind_follows_from_its_currents_and_not_its_number() {
        let planes = vec![
            plane(0, &[-0.2, -0.3, 0.54]),
            plane(1, &[-0.2, -0.6, 0.13]),
            plane(2, &[-0.1, 0.07]),
        ];
        let field = Field { period: 100.0, transit: 0.0, planes };
        let kinds = [0, 1, 2].map(|id| field.kind(id).unwrap());
        assert_eq!(kinds, [PlaneKind::Induction, PlaneKind::Collection, PlaneKind::Faint]);
    }
}
