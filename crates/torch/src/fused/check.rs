//! The self-check: a variant's node runs on a small seeded input, fused and as its chain.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use wcflow_core::c64;
use wcflow_core::prelude::*;

use super::{Dice, Mode, Program, in_mode};
use crate::backend::tidy;
use crate::{read, shim};

const PASSED: &str = "passed";
/// What the cache says during a trial. A bad address ends CUDA for the whole process.
const UNFINISHED: &str = "an earlier run ended during its self-check";

fn results(program: &Program, mode: Mode) -> Result<Vec<Array>> {
    let is_trial = matches!(mode, Mode::Trying(_));
    let trial = program.variant.family()?.trial;
    // A context of its own keeps this work out of the node's counts.
    Context::standalone(1, |cx| {
        let cx = &cx.on(program.device);
        let tensors =
            in_mode(mode, || trial(&program.variant, &mut Dice::new(program.device), cx))?;
        ensure!(!is_trial || cx.fused_calls() > 0, "it does not serve its own trial");
        tensors.iter().map(|tensor| read(tensor, cx)?.cast(DType::C64, cx)).collect()
    })
}

fn compare(got: &Array, want: &Array, tolerance: f64) -> Result<()> {
    ensure!(
        got.shape() == want.shape(),
        "it gives shape {:?}, not {:?}",
        got.shape(),
        want.shape()
    );
    let want = want.as_slice::<c64>()?;
    let limit = tolerance * want.iter().map(|z| z.norm()).fold(0.0, f64::max);
    for (at, (got, want)) in got.as_slice::<c64>()?.iter().zip(want).enumerate() {
        let agrees = (got - want).norm() <= limit || got.is_nan() && want.is_nan();
        ensure!(agrees, "element {at} is {got}, where the chain gives {want}");
    }
    Ok(())
}

fn try_beside_chain(program: &Arc<Program>, want: &[Array]) -> Result<()> {
    let got = results(program, Mode::Trying(program.clone())).map_err(tidy)?;
    got.iter().zip(want).try_for_each(|(got, want)| compare(got, want, program.variant.tolerance))
}

/// A verdict in the cache. Other processes wait for its lock, and so never see a trial under way.
struct Verdict(File);

impl Verdict {
    fn open(path: &Path) -> Option<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.ok()?;
        file.lock().ok()?;
        Some(Self(file))
    }

    fn read(&mut self) -> Option<String> {
        let mut text = String::new();
        self.0.read_to_string(&mut text).ok()?;
        Some(text).filter(|text| !text.is_empty())
    }

    /// If it cannot, the next run only checks again.
    fn write(&self, text: &str) {
        _ = self.0.set_len(0).and_then(|()| self.0.write_all_at(text.as_bytes(), 0));
    }
}

/// Checks a program, unless the folder `cache` has a verdict and that is to be trusted.
pub(super) fn check(program: &Arc<Program>, cache: Option<&Path>, is_trusted: bool) -> Result<()> {
    let mut verdict = cache.and_then(|folder| Verdict::open(&folder.join(&program.verdict_name)));
    if let Some(known) = verdict.as_mut().filter(|_| is_trusted).and_then(Verdict::read) {
        let device = program.device;
        ensure!(known == PASSED, "{known}; `wcflow devices --check {device}` tries it again");
        return Ok(());
    }
    let record = |text: &str| verdict.iter().for_each(|verdict| verdict.write(text));
    let _range = shim::Range::new(&format!("self-check {}", program.variant.name));
    let _uncounted = shim::Uncounted::begin();
    // The chain goes first: if that fails, as on a full card, the kernel is not to blame.
    let want = results(program, Mode::Chains).map_err(tidy)?;
    record(UNFINISHED);
    let outcome = try_beside_chain(program, &want);
    record(&outcome.as_ref().map_or_else(|error| format!("{error:#}"), |()| PASSED.into()));
    outcome
}
