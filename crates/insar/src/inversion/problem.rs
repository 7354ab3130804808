//! A network and its rules, with what can be worked out once for all pixels.

use wcflow_core::prelude::*;

use super::elimination::Factors;
use super::lanes::Lanes;
use super::{CUTOFF, Mask, Network, Pattern, Rules, Weighting};

/// What an inversion solves.
///
/// The cut-off on singular values seldom bites, and two tests prove that for a pixel. Let `F`, the
/// sum of weight times [`Problem::row_squares`], bound the largest squared singular value.
/// The first test is that `F` times [`Problem::margin`] is below the smallest weight. The second
/// gives the [`Problem::norm`] links their weights times `-F` and the squared cut-off: if that
/// leaves as many pivots positive as before, no singular value lies between 0 and the cut-off.
#[derive(Clone)]
pub struct Problem {
    network: Network,
    rules: Rules,
    /// For the pairs, rooted at date 0.
    pub pattern: Pattern,
    /// For the pairs and then the links of the norm.
    pub shifted_pattern: Pattern,
    /// For the pairs, rooted at the covariance's date.
    pub covariance_pattern: Option<Pattern>,
    /// The squared norm of the unknowns is that of a network too; these are its weights.
    pub norm: Vec<f64>,
    norm_links: Vec<[usize; 2]>,
    /// The squared length of each pair's row of the design matrix.
    pub row_squares: Vec<f64>,
    /// The squared cut-off over a lower bound on the squared singular values at unit weight.
    pub margin: f64,
    /// Whether the first test holds for every pixel, as it can without weights.
    pub never_cut: bool,
    /// Serves every pixel that has no weights and no gap.
    pub(super) complete: Factors<f64>,
    is_l1: bool,
}

impl Problem {
    /// Plans the factorisations.
    pub fn new(network: Network, rules: Rules) -> Result<Self> {
        let pairs = network.pairs();
        let dates = network.dates();
        let velocity = rules.min_norm_velocity;
        let fits = |per_pair: &[f32]| per_pair.len() == pairs.len();
        ensure!(fits(&rules.reference), "the reference needs a value for each pair");
        if let Mask::Deviation { medians, .. } = &rules.mask {
            ensure!(fits(medians), "the mask needs a median for each pair");
        }
        let root = rules.covariance.as_ref().map(|covariance| covariance.date);
        ensure!(
            root.is_none_or(|date| date < dates),
            "the covariance's date is not in the network"
        );

        let link = |(k, dt): (usize, &f64)| {
            if velocity { ([k, k + 1], 1.0 / (dt * dt)) } else { ([0, k + 1], 1.0) }
        };
        let (links, norm): (Vec<_>, Vec<_>) =
            network.intervals().iter().enumerate().map(link).unzip();
        let square = |pair| network.row(pair, velocity).iter().map(|entry| entry * entry).sum();
        let row_squares: Vec<f64> = (0..pairs.len()).map(square).collect();
        let margin = CUTOFF * CUTOFF * (dates - 1) as f64 * norm.iter().sum::<f64>();
        let pattern = Pattern::new(dates, pairs, 0);
        let mut complete = Factors::default();
        complete.compute(&pattern, &vec![Lanes::all(1.0); pairs.len()]);
        Ok(Self {
            pattern,
            shifted_pattern: Pattern::new(dates, &[pairs, &links].concat(), 0),
            covariance_pattern: root.map(|root| Pattern::new(dates, pairs, root)),
            never_cut: rules.weighting == Weighting::None
                && row_squares.iter().sum::<f64>() * margin < 1.0,
            norm,
            norm_links: links,
            row_squares,
            margin,
            complete: complete.first_lane(),
            network,
            rules,
            is_l1: false,
        })
    }

    /// With `is_l1`, the sum of the weighted misfits' sizes is made least, not that of their squares.
    pub fn with_l1(self, is_l1: bool) -> Self {
        Self { is_l1, ..self }
    }

    /// See [`Problem::with_l1`].
    pub fn is_l1(&self) -> bool {
        self.is_l1
    }

    /// The dates and pairs.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The dates that each weight of [`Problem::norm`] joins.
    pub fn norm_links(&self) -> &[[usize; 2]] {
        &self.norm_links
    }

    /// The rules.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }
}
