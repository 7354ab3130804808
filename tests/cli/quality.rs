//! `wcflow quality` on frames whose figures are known.

use std::ops::Range;

use serde_json::Value;
use wcflow::prelude::*;

use crate::sandbox::{Sandbox, array};

const PROTODUNE: [i32; 3] = [800, 800, 960];
const VERTICAL_DRIFT: [i32; 3] = [298, 298, 304];

/// A block of true charge, which tests then spoil.
#[derive(Clone)]
struct Block {
    name: String,
    channels: Vec<i32>,
    rows: Vec<Vec<f32>>,
    tickinfo: [f64; 3],
}

impl Block {
    /// Each view holds the same track, on the channels from its first to its last.
    fn truth(sizes: [i32; 3], anodes: &[i32], tick: f64) -> Self {
        const DEPOS: i32 = 2500;
        let len = (100e3 / tick) as usize;
        let mut channels = Vec::new();
        let mut rows = Vec::new();
        for anode in anodes {
            let per_anode: i32 = sizes.iter().sum();
            channels.extend(anode * per_anode..(anode + 1) * per_anode);
            for size in sizes {
                let mut view = vec![vec![0.0; len]; size as usize];
                for depo in 0..DEPOS {
                    let time = 20e3 + 50e3 * f64::from(depo) / f64::from(DEPOS);
                    let nearest = (time / tick) as usize;
                    let row = &mut view[(depo * size / DEPOS) as usize];
                    for (k, sample) in row.iter_mut().enumerate().skip(nearest - 12).take(25) {
                        let distance = ((k as f64 + 0.5) * tick - time) / 1400.0;
                        let charge = 4.0 * tick * (-0.5 * distance * distance).exp();
                        *sample += charge as f32;
                    }
                }
                rows.extend(view);
            }
        }
        Self { name: "*_0".into(), channels, rows, tickinfo: [0.0, tick, 0.0] }
    }

    fn named(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    fn scaled(&self, rows: Range<usize>, factor: f32) -> Self {
        let mut block = self.clone();
        block.rows[rows].iter_mut().flatten().for_each(|x| *x *= factor);
        block
    }

    fn only(&self, rows: Range<usize>) -> Self {
        let channels = self.channels[rows.clone()].into();
        Self { channels, rows: self.rows[rows].into(), ..self.clone() }
    }

    fn charge(&self, rows: Range<usize>) -> f32 {
        self.rows[rows].iter().flatten().map(|&x| f64::from(x)).sum::<f64>() as f32
    }

    fn members(&self) -> [(String, Array); 3] {
        let shape = [self.rows.len(), self.rows[0].len()];
        [
            (format!("frame_{}", self.name), array(&shape, &self.rows.concat())),
            (format!("channels_{}", self.name), array(&shape[..1], &self.channels)),
            (format!("tickinfo_{}", self.name), array(&[3], &self.tickinfo)),
        ]
    }
}

struct Outcome {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

fn quality(signal: &[Block], truth: &[Block], flags: &[&str]) -> Outcome {
    let sandbox = Sandbox::new();
    for (name, blocks) in [("signal.npz", signal), ("truth.tar", truth)] {
        sandbox.save(name, &Vec::from_iter(blocks.iter().flat_map(Block::members)));
    }
    let words = [&["signal.npz", "truth.tar"], flags].concat();
    let output = sandbox.subcommand("quality", &words).output().unwrap();
    Outcome {
        succeeded: output.status.success(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Outcome {
    #[track_caller]
    fn gives(&self, figure: &str, wanted: [f64; 3]) -> &Self {
        assert!(self.succeeded, "{}", self.stderr);
        let figures: Value = serde_json::from_str(self.stdout.lines().last().unwrap()).unwrap();
        let got = ["U", "V", "W"].map(|view| figures[view][figure].as_f64().unwrap());
        assert!(got.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-3), "{figure} is {got:?}");
        self
    }

    #[track_caller]
    fn says(&self, part: &str) -> &Self {
        assert!(self.stderr.contains(part), "{:?} lacks {part:?}", self.stderr);
        self
    }

    #[track_caller]
    fn refuses(&self, part: &str) {
        assert!(!self.succeeded && self.stdout.is_empty(), "{}", self.stdout);
        assert_eq!(self.says(part).stderr.matches("error: ").count(), 1);
    }
}

#[test]
fn built_in_detectors_need_no_views() {
    for sizes in [PROTODUNE, [1984, 1984, 1670], [2400, 2400, 3456], VERTICAL_DRIFT] {
        let truth = Block::truth(sizes, &[0], 500.0);
        let signal = truth.scaled(sizes[0] as usize..2 * sizes[0] as usize, 0.9);
        let outcome = quality(&[signal], &[truth], &[]);
        outcome.gives("bias", [0.0, -0.1, 0.0]).gives("spread", [0.0, 0.1, 0.0]);
        assert_eq!(outcome.stderr, "");
        assert_eq!(outcome.stdout.lines().count(), 4);
    }
}

#[test]
fn anodes_are_pooled_after_their_own_lines() {
    let truth = Block::truth(VERTICAL_DRIFT, &[3, 4], 500.0);
    let mut signal = truth.scaled(900..1198, 0.8);
    // Beside true charge on the last channel of anode 3, but in another anode.
    signal.rows[900][140] = 0.02 * truth.charge(0..298);
    let outcome = quality(&[signal], &[truth], &[]);
    outcome.gives("bias", [-0.09, 0.0, 0.0]).gives("fake", [0.01, 0.0, 0.0]);
    let lines: Vec<_> = outcome.stdout.lines().collect();
    assert!(lines[3].starts_with("anode 4 U bias -0.1800"), "{lines:?}");
    assert!(lines[6].starts_with("U bias -0.0900") && lines.len() == 10, "{lines:?}");
}

#[test]
fn an_unknown_detectors_views_come_from_its_charge() {
    for (sizes, anodes) in
        [([50, 70, 90], &[0][..]), ([50, 70, 90], &[1, 2]), ([700, 900, 960], &[0])]
    {
        let truth = [Block::truth(sizes, anodes, 500.0)];
        let [u, v, w] = sizes;
        let signal = [truth[0].scaled(0..u as usize, 0.8)];
        let bias = [-0.2 / anodes.len() as f64, 0.0, 0.0];
        quality(&signal, &truth, &[]).gives("bias", bias).says(&format!("views {u},{v},{w} on"));
        let given = quality(&signal, &truth, &["--views", &format!("{u},{v},{w}")]);
        assert_eq!(given.gives("bias", bias).stderr, "");
    }
}

#[test]
fn doubtful_views_are_never_taken_silently() {
    let truth = Block::truth([50, 70, 90], &[0], 500.0);
    let whole = [truth.clone()];
    quality(&whole, &whole, &["--views=70,70,70"]).says("may be wrong");
    quality(&whole, &whole, &["--views=70,70,71"]).refuses("210 channels");
    quality(&whole, &whole, &["--views=0,105,105"]).refuses("[0, 105, 105]");
    quality(&whole, &[truth.scaled(0..50, 0.0)], &[]).refuses("give --views");

    // Ten channels with no true charge lie between U and V.
    let mut gapped = truth.clone();
    gapped.channels = (0..220).collect();
    gapped.rows.splice(50..50, vec![vec![0.0; 200]; 10]);
    let mut signal = gapped.clone();
    let gapped = [gapped];
    quality(&gapped, &gapped, &[]).gives("bias", [0.0; 3]);
    signal.rows[55][5] = 0.1 * truth.charge(0..50);
    quality(&[signal], &gapped, &[]).refuses("channels 50 to 59");
}

#[test]
fn a_truth_with_another_tick_scores_as_its_own_signal() {
    let [fast, slow] = [500.0, 512.0].map(|tick| [Block::truth(VERTICAL_DRIFT, &[7], tick)]);
    for outcome in [quality(&fast, &slow, &[]), quality(&slow, &fast, &[])] {
        assert_eq!(outcome.gives("bias", [0.0; 3]).gives("shape", [0.0; 3]).stderr, "");
    }
    let in_microseconds = Block { tickinfo: [0.0, 0.5, 0.0], ..fast[0].clone() };
    quality(&fast, &[in_microseconds], &[]).refuses("0.5 ns");
}

#[test]
fn samples_are_paired_by_time_and_channel() {
    let truth = [Block::truth(VERTICAL_DRIFT, &[0, 1], 500.0)];
    let mut late = truth[0].only(149..900);
    late.rows.iter_mut().for_each(|row| *row = row[20..].into());
    late.tickinfo = [2500.0, 500.0, 15.0];
    quality(&[late.clone()], &truth, &[])
        .gives("bias", [-0.5, 0.0, 0.0])
        .gives("shape", [0.5, 0.0, 0.0])
        .says("count as zero: 0 to 148")
        .says("anodes that the signal lacks are not scored: 1")
        .says("moved by -5.00 ticks");
    quality(&truth, &[truth[0].only(0..900)], &[]).says("not scored: 900 to 1799");
    late.tickinfo[0] = 1e9;
    quality(&[late], &truth, &[]).refuses("share no time");
    quality(&[truth[0].only(0..900)], &[truth[0].only(900..1800)], &[]).refuses("share no channel");
    quality(&[truth[0].scaled(7..8, f32::NAN)], &truth, &[]).refuses("not finite on channel 7");
}

#[test]
fn events_are_paired_by_ident() {
    let event = Block::truth(VERTICAL_DRIFT, &[0], 500.0);
    let truth = [1, 2, 3].map(|n| event.scaled(0..900, n as f32).named(&format!("*_{n}")));
    quality(&[truth[2].clone(), truth[0].clone()], &truth, &[])
        .gives("bias", [0.0; 3])
        .says("event 2: absent or empty in \"signal.npz\"");
    quality(&[event], &truth, &[]).refuses("share no event");
}

#[test]
fn the_only_tag_or_gauss_needs_no_flag() {
    let truth = [Block::truth(VERTICAL_DRIFT, &[0, 1], 500.0)];
    let half = truth[0].scaled(0..1800, 0.5);
    quality(&[half.named("dnnsp_0")], &truth, &[]).gives("bias", [-0.5; 3]);
    let tagged = [
        half.named("wiener_0"),
        truth[0].only(0..900).named("gauss0_0"),
        truth[0].only(900..1800).named("gauss1_0"),
    ];
    quality(&tagged, &truth, &[]).gives("bias", [0.0; 3]).says("gauss0, gauss1");
    quality(&tagged, &truth, &["--signal-tag=wiener"]).gives("bias", [-0.5; 3]);
    quality(&tagged, &truth, &["--signal-tag=weiner"]).refuses("did you mean \"wiener\"");
    quality(&[half.named("a_0"), half.named("b_0")], &truth, &[]).refuses("--signal-tag");
}

#[test]
fn the_library_scores_files_that_match_sample_for_sample() {
    let truth = Block::truth([50, 70, 90], &[0], 500.0);
    let sandbox = Sandbox::new();
    sandbox.save("signal.npz", &truth.scaled(50..120, 0.5).members());
    sandbox.save("truth.npz", &truth.members());
    let [signal, truth] = ["signal.npz", "truth.npz"].map(|name| sandbox.path(name));
    let events = Context::standalone(1, |cx| {
        wcflow_tpc::quality::score_files((&signal, ""), (&truth, ""), &[50, 70, 90], cx).unwrap()
    });
    assert_eq!(Vec::from_iter(events[0].iter().map(|view| view.bias)), [0.0, -0.5, 0.0]);
}
