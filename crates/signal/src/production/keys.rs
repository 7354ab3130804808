//! OmnibusSigProc's keys.

use serde_json::Value;
use wcflow_core::prelude::*;
use wcflow_core::{NameRef, OneType};

use super::deconvolution::ResponseWeights;
use crate::geometry::{Anode, unnamed_anode};
use crate::response::{ColdElecResponse, Field, HfFilter, LfFilter, unnamed_field};

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("patternProperties" = {"^(troi_|lroi_|r_|rebase_|dump_2d_)": true}))]
pub(super) struct Keys {
    /// Whose channels are processed.
    pub anode: Ref<Anode>,
    /// The field response.
    pub field_response: Ref<Field>,
    /// The electronics.
    pub elecresponse: Ref<ColdElecResponse>,
    /// ADC counts per unit of voltage, which is the megavolt.
    #[serde(rename = "ADC_mV")]
    pub counts_per_volt: f64,
    /// A further factor on the response.
    pub postgain: f64,
    /// Added to the time from the response plane to the wires, by which charge is rolled.
    pub ctoffset: f64,
    /// If positive, the response is delayed by this, in whole samples of its own.
    pub ftoffset: f64,
    /// Must be empty: measured electronics per channel are not implemented.
    pub per_chan_resp: String,
    /// The planes that give traces.
    pub process_planes: Vec<usize>,
    /// For each plane, its place in the lists of other keys. Place 2 is for the one that collects.
    pub plane2layer: [usize; 3],
    /// None, or three FilterResponses. They weigh the response of `wiener` and the `_lf` images.
    pub filter_responses_tn: Vec<Ref<ResponseWeights>>,
    /// The name of the HfFilter of `gauss`.
    #[serde(rename = "Gaus_wide_filter")]
    pub gauss_filter: NameRef<HfFilter>,
    /// Those of `wiener`.
    #[serde(rename = "Wiener_wide_filters")]
    pub wide_filters: Vec<NameRef<HfFilter>>,
    /// Those of the `_lf` images, the summary and the protection.
    #[serde(rename = "Wiener_tight_filters")]
    pub tight_filters: Vec<NameRef<HfFilter>>,
    /// Those across channels.
    #[serde(rename = "Wire_filters")]
    pub wire_filters: Vec<NameRef<HfFilter>>,
    /// The name of the LfFilter of `tight_lf` and the summary.
    #[serde(rename = "ROI_tight_lf_filter")]
    pub tight_highpass: NameRef<LfFilter>,
    /// That of `loose_lf`.
    #[serde(rename = "ROI_loose_lf_filter")]
    pub loose_highpass: NameRef<LfFilter>,
    /// For each plane, the lengths of blocks of rows that must not mix. By default the wires tell.
    pub nwires_separate_planes: Vec<Vec<usize>>,
    /// Whether an image keeps only the channels and ticks that have a positive pulse.
    pub sparse: bool,
    /// Whether `gauss` and `wiener` keep their negative samples.
    pub save_negative_charge: bool,
    /// Whether to give `gauss` and `wiener`.
    pub use_roi_refinement: bool,
    /// Whether to give `decon_charge`, the `_lf` images and the stages of the regions.
    pub use_roi_debug_mode: bool,
    /// Whether to give `mp2_roi` and `mp3_roi`.
    pub use_multi_plane_protection: bool,
    /// The ticks of one group of those.
    pub mp_tick_resolution: usize,
    /// The least charge of a strong wire.
    pub mp_th1: f32,
    /// That of a weak one.
    pub mp_th2: f32,
    /// The output's frame tag.
    pub frame_tag: String,
    /// The tag of the charge in the regions. Any image with an empty tag is left out.
    pub gauss_tag: String,
    /// That of the same through the Wiener filters, with each channel's noise as its summary.
    pub wiener_tag: String,
    /// That of the charge everywhere.
    pub decon_charge_tag: String,
    /// That of the charge through the tight filters and the loose high-pass.
    pub loose_lf_tag: String,
    /// Likewise with the tight high-pass.
    pub tight_lf_tag: String,
    /// That of the image that is 4000 where the other two planes are strong.
    pub mp2_roi_tag: String,
    /// Likewise where this plane is at least weak too.
    pub mp3_roi_tag: String,
    /// That of the charge through no filter.
    pub rawdecon_tag: String,
    /// The tag of a stage of the regions. Each of these five holds `gauss`.
    pub cleanup_roi_tag: String,
    /// Likewise.
    pub break_roi_loop1_tag: String,
    /// Likewise.
    pub break_roi_loop2_tag: String,
    /// Likewise.
    pub shrink_roi_tag: String,
    /// Likewise.
    pub extend_roi_tag: String,
    #[serde(flatten)]
    _ignored: Ignored,
}

/// Keys that have no effect, besides those that the prefixes above stand for.
#[derive(Default, Deserialize)]
struct Ignored {}

impl JsonSchema for Ignored {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Ignored".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let names = "roi_mad_rms isWrapped do_not_mp_protect_traditional MP_feature_val_method \
            ROI_tighter_lf_filter gain shaping inter_gain nticks period fft_flag charge_ch_offset \
            wiener_threshold_tag use_real_dft verbose save_negtive_charge m_save_negative_charge";
        let key = |name: &str| (name.into(), Value::Bool(true));
        let properties: Metadata = names.split_whitespace().map(key).collect();
        schemars::json_schema!({"type": "object", "properties": properties})
    }
}

fn named<T: OneType>(names: [&str; 3]) -> Vec<NameRef<T>> {
    names.map(NameRef::to).into()
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            anode: unnamed_anode(),
            field_response: unnamed_field(),
            elecresponse: Ref::to("ColdElecResponse"),
            counts_per_volt: 2.048e9,
            postgain: 1.2,
            ctoffset: -8000.0,
            ftoffset: 0.0,
            per_chan_resp: String::new(),
            process_planes: vec![0, 1, 2],
            plane2layer: [0, 1, 2],
            filter_responses_tn: Vec::new(),
            gauss_filter: NameRef::to("Gaus_wide"),
            wide_filters: named(["Wiener_wide_U", "Wiener_wide_V", "Wiener_wide_W"]),
            tight_filters: named(["Wiener_tight_U", "Wiener_tight_V", "Wiener_tight_W"]),
            wire_filters: named(["Wire_ind", "Wire_ind", "Wire_col"]),
            tight_highpass: NameRef::to("ROI_tight_lf"),
            loose_highpass: NameRef::to("ROI_loose_lf"),
            nwires_separate_planes: Vec::new(),
            sparse: false,
            save_negative_charge: false,
            use_roi_refinement: true,
            use_roi_debug_mode: false,
            use_multi_plane_protection: false,
            mp_tick_resolution: 4,
            mp_th1: 1000.0,
            mp_th2: 500.0,
            frame_tag: "sigproc".into(),
            gauss_tag: "gauss".into(),
            wiener_tag: "wiener".into(),
            decon_charge_tag: "decon_charge".into(),
            loose_lf_tag: "loose_lf".into(),
            tight_lf_tag: "tight_lf".into(),
            mp2_roi_tag: "mp2_roi".into(),
            mp3_roi_tag: "mp3_roi".into(),
            rawdecon_tag: String::new(),
            cleanup_roi_tag: "cleanup_roi".into(),
            break_roi_loop1_tag: "break_roi_1st".into(),
            break_roi_loop2_tag: "break_roi_2nd".into(),
            shrink_roi_tag: "shrink_roi".into(),
            extend_roi_tag: "extend_roi".into(),
            _ignored: Ignored {},
        }
    }
}

impl Keys {
    pub fn check(&self) -> Result<()> {
        crate::require_positive("ADC_mV", self.counts_per_volt)?;
        crate::require_positive("postgain", self.postgain)?;
        let Self { per_chan_resp, process_planes, plane2layer, mp_tick_resolution, .. } = self;
        ensure!(
            per_chan_resp.is_empty(),
            "key \"per_chan_resp\" is {per_chan_resp:?}; only \"\" is implemented"
        );
        for (key, planes) in [("process_planes", &process_planes[..]), ("plane2layer", plane2layer)]
        {
            ensure!(
                planes.iter().all(|&plane| plane < 3),
                "key {key:?} is {planes:?}; expected 0, 1 or 2"
            );
        }
        ensure!(*mp_tick_resolution > 0, "key \"mp_tick_resolution\" is 0; expected 1 or more");
        let weights = self.filter_responses_tn.len();
        for (key, count) in [
            ("Wiener_wide_filters", self.wide_filters.len()),
            ("Wiener_tight_filters", self.tight_filters.len()),
            ("Wire_filters", self.wire_filters.len()),
            ("filter_responses_tn", if weights == 0 { 3 } else { weights }),
        ] {
            ensure!(
                count == 3,
                "key {key:?} has {count} entries; expected one for each of 3 planes"
            );
        }
        Ok(())
    }
}
