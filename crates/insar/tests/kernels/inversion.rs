use wcflow_core::prelude::*;
use wcflow_insar::inversion::{Mask, Network, Rules, StackBlock, Weighting, exact, invert};

use crate::random::{at, close, rng, stack_block};

fn root(weighting: &Weighting, value: f64) -> f64 {
    let mut out = [0.0];
    weighting.roots(&[value as f32], &mut out);
    out[0].into()
}

fn observation(rules: &Rules, pair: usize, stored: f32, q: f32) -> Option<f64> {
    let y = if stored == 0.0 { 0.0 } else { stored - rules.reference[pair] };
    let q = if q.is_nan() { 0.0 } else { q };
    let stays = match &rules.mask {
        Mask::None => true,
        Mask::NonZero => q != 0.0,
        Mask::AtLeast(least) => q >= *least,
        Mask::Deviation { threshold, medians } => {
            q <= *threshold
                || q <= 5.0 * threshold && (y - medians[pair]).abs() / (q + 1e-5) >= 10.0
        }
    };
    (stays && y.is_finite() && !(rules.is_phase && y == 0.0)).then_some(y.into())
}

/// The sum, over the observations, of each one's column of the pseudo-inverse times its transpose.
fn covariance(network: &Network, date: usize, deviations: &[(usize, f64)]) -> Vec<f64> {
    let swap = |k: usize| if k == 0 { date } else { k * usize::from(k != date) };
    let pairs = network.pairs().iter().map(|pair| pair.map(swap)).collect();
    let swapped = Network::new(pairs, network.intervals().into()).unwrap();
    let dates = network.dates();
    let mut sum = vec![0.0; dates * dates];
    for &(pair, deviation) in deviations {
        let alone = |&(m, _): &(usize, f64)| (m, if m == pair { deviation } else { 0.0 }, 1.0);
        let (x, _) = exact(&swapped, false, &deviations.iter().map(alone).collect::<Vec<_>>());
        (0..sum.len()).for_each(|k| sum[k] += x[swap(k / dates)] * x[swap(k % dates)]);
    }
    sum
}

/// One pixel's four answers by singular values, and whether any that is not 0 was cut.
fn plain(block: &StackBlock, pixel: usize) -> ([Vec<f64>; 4], bool) {
    let network = block.problem.network();
    let rules = block.problem.rules();
    let wanted = block.layers[3].host().unwrap().bytes();
    let dates = network.dates();
    let [values, weights, masks] =
        [0, 1, 2].map(|l| at(block.layers[l].host().unwrap(), pixel, wanted.len()));
    let observe = |m: usize| {
        let y = observation(rules, m, values[m] as f32, masks[m] as f32)?;
        Some((m, y, root(&rules.weighting, weights[m])))
    };
    let used: Vec<_> = (0..values.len()).filter_map(observe).collect();
    let solvable = |exempt: usize| {
        let degree = |k| used.iter().filter(|own| network.pairs()[own.0].contains(&k)).count();
        let redundant = (0..dates).all(|k| k == exempt || degree(k) as f64 >= rules.min_redundancy);
        wanted[pixel] != 0 && !used.is_empty() && redundant
    };
    let mut series = vec![0.0; dates];
    let mut count = 0.0;
    let mut cut = false;
    let mut quality = if rules.is_phase { 0.0 } else { f64::NAN };
    if solvable(network.exempt()) {
        let (x, rank) = exact(network, rules.min_norm_velocity, &used);
        let misfits =
            used.iter().map(|&(m, y, _)| y - (x[network.pairs()[m][1]] - x[network.pairs()[m][0]]));
        let sum = |f: fn(f64) -> f64| misfits.clone().map(f).sum::<f64>();
        count = used.len() as f64;
        if rules.is_phase {
            quality = sum(f64::cos).hypot(sum(f64::sin)) / count;
        } else if rules.weighting != Weighting::None || (rank == dates - 1 && used.len() > rank) {
            quality = sum(|e| e * e).sqrt();
        }
        let subsets = network.subsets(|m| used.iter().any(|own| own.0 == m));
        cut = rank + subsets.iter().max().unwrap() < dates - 1;
        series = x.iter().map(|x| x * rules.scale).collect();
    }
    if block.reference_pixel == Some(pixel) {
        quality = f64::from(u8::from(rules.is_phase));
        count = values.len() as f64;
    }
    let covariance = rules.covariance.as_ref().map(|own| {
        let deviation =
            |&(m, ..): &(usize, f64, f64)| (m, rules.scale / root(&own.weighting, weights[m]));
        let deviations: Vec<_> =
            used.iter().filter(|_| solvable(own.date)).map(deviation).collect();
        covariance(network, own.date, &deviations)
    });
    ([series, vec![quality], vec![count], covariance.unwrap_or_default()], cut)
}

#[test]
fn the_kernel_agrees_with_singular_values() {
    let mut cuts = 0;
    for seed in 0..150 {
        let width = if seed % 10 == 0 { 140 } else { 21 };
        let block = stack_block(&mut rng(seed), width);
        let layers = Context::standalone(2, |cx| invert(&block, cx)).unwrap();
        for pixel in 0..2 * width {
            let (want, cut) = plain(&block, pixel);
            cuts += usize::from(cut);
            for (index, (layer, want)) in layers.iter().zip(want).enumerate() {
                let got = at(layer, pixel, 2 * width);
                assert!(
                    close(&got, &want),
                    "seed {seed}, pixel {pixel}, layer {index}: {got:?} {want:?}"
                );
            }
        }
    }
    assert!(cuts > 20, "only {cuts} pixels met the cut-off");
}

#[test]
fn a_pixel_has_the_same_bits_whatever_its_neighbours() {
    Context::standalone(2, |cx| {
        for seed in 0..40 {
            let block = stack_block(&mut rng(seed), 150);
            let rest = |layer: Array| {
                let axis = layer.shape().len() - 1;
                if layer.is_empty() { layer } else { layer.slice(axis, 5..150, cx).unwrap() }
            };
            let whole = StackBlock { reference_pixel: None, ..block };
            let layers = whole.layers.clone().map(|layer| rest(layer.into_host().unwrap()).into());
            let part = invert(&StackBlock { layers, ..whole.clone() }, cx).unwrap();
            assert_eq!(invert(&whole, cx).unwrap().map(rest), part, "{seed}");
        }
    });
}

#[test]
fn singular_values_give_the_answers_worked_by_hand() {
    // A triangle that fails to close by 3; the pair of half the weight takes half of that.
    let triangle = Network::new(vec![[0, 1], [1, 2], [2, 0]], vec![1.0, 2.0]).unwrap();
    let (x, rank) =
        exact(&triangle, true, &[(0, 1.0, 1.0), (1, 1.0, 1.0), (2, -5.0, 0.5f64.sqrt())]);
    assert!(close(&x, &[0.0, 1.75, 3.5]) && rank == 2, "{x:?}");
    // Two subsets: the second has no mean, or else time crosses over to it without moving.
    let apart = Network::new(vec![[0, 1], [2, 3]], vec![1.0; 3]).unwrap();
    let observations = [(0, 2.0, 1.0), (1, 4.0, 1.0)];
    assert!(close(&exact(&apart, false, &observations).0, &[0.0, 2.0, -2.0, 2.0]));
    assert!(close(&exact(&apart, true, &observations).0, &[0.0, 2.0, 2.0, 6.0]));
    // A link weaker than the cut-off is no link.
    let (x, rank) = exact(&triangle, true, &[(0, 1.0, 1.0), (1, 1.0, 4e-6)]);
    assert!(close(&x, &[0.0, 1.0, 1.0]) && rank == 1, "{x:?}");
}

#[test]
fn the_variance_table_follows_the_known_limits() {
    // Past the table's rough step, one look has a closed form and many looks near Cramer-Rao.
    let variance =
        |looks: f64, g: f64| root(&Weighting::variance(looks), g + 1e-4).powi(-2) * 200.0 / 199.0;
    let g: f64 = 0.6975;
    let dilogarithm: f64 = (1..200).map(|k| g.powi(2 * k) / f64::from(k * k)).sum();
    let pi = std::f64::consts::PI;
    let one_look = pi * pi / 3.0 - pi * g.asin() + g.asin().powi(2) - dilogarithm / 2.0;
    assert!((variance(1.0, g) / one_look - 1.0).abs() < 0.01);
    assert!((variance(80.0, g) / ((1.0 - g * g) / (160.0 * g * g)) - 1.0).abs() < 0.03);
    assert_eq!(Weighting::variance(300.0), Weighting::variance(80.0));
}
