//! Fused kernels: CUDA source that is compiled at first use, and launched on libtorch's memory.
//!
//! A node calls [`or_chain`] with its fused kernel and its chain of libtorch operations. The chain
//! is the fall-back, the reference of the self-check, and the code for other devices.

mod arguments;
mod check;
mod cuda;
mod dice;
mod emulator;
mod library;
pub mod nvrtc;
mod program;
mod table;
mod tables;

use std::cell::RefCell;
use std::sync::Arc;

pub(crate) use arguments::{Arguments, Field, Layout, Member, Out, Packed};
use dice::Dice;
pub use library::{Choice, Kernels};
use program::{Grid, Program};
pub(crate) use table::Family;
pub use table::{Variant, export};
use wcflow_core::prelude::*;

/// What the launcher of a kernel needs.
pub(crate) mod prelude {
    pub(crate) use tch::Kind;
    pub(crate) use wcflow_core::prelude::*;

    pub(crate) use super::arguments::{Arguments, In, Out, Packed, arguments};
    pub(crate) use super::dice::Dice;
    pub(crate) use super::program::{Grid, Program};
    pub(crate) use super::tables::{Entry, TableWriter, Tables};
    pub(crate) use super::{Family, Variant, fit_ints};
    pub(crate) use crate::convert::{shape_of, unwrap};
}

/// Which kernels the nodes on this thread get.
#[derive(Clone)]
enum Mode {
    Chains,
    /// Those that have passed their self-check.
    Checked(Kernels),
    /// Only this one, which is on trial.
    Trying(Arc<Program>),
}

thread_local! {
    static MODE: RefCell<Mode> = const { RefCell::new(Mode::Chains) };
}

fn in_mode<R>(mode: Mode, work: impl FnOnce() -> R) -> R {
    struct Restore(Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            MODE.set(self.0.clone());
        }
    }
    let _restore = Restore(MODE.replace(mode));
    work()
}

/// Makes a node's call with these kernels at hand.
pub(crate) fn using<R>(kernels: &Kernels, call: impl FnOnce() -> R) -> R {
    in_mode(Mode::Checked(kernels.clone()), call)
}

/// The program of a variant, if this thread's call may use it on its device.
fn program(variant: &str, cx: &Context) -> Result<Option<Arc<Program>>> {
    match MODE.with_borrow(Mode::clone) {
        Mode::Chains => Ok(None),
        Mode::Checked(kernels) => kernels.program(variant, cx),
        Mode::Trying(program) => Ok((program.variant.name == variant).then_some(program)),
    }
}

/// The result of `fused` with a variant's program, or else of `chain`. `variant` is None, or
/// `fused` gives None, for an input that the kernel does not serve.
pub(crate) fn or_chain<T>(
    variant: Option<&str>,
    cx: &Context,
    fused: impl FnOnce(&Program) -> Result<Option<T>>,
    chain: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let program = variant.map(|variant| program(variant, cx)).transpose()?.flatten();
    let result = program.map(|program| fused(&program)).transpose()?.flatten();
    cx.count_kernel(result.is_some());
    result.map_or_else(chain, Ok)
}

/// Whether every count is from 1 to what the kernels' `int`s hold, with room to add two.
pub(crate) fn fit_ints(counts: &[usize]) -> bool {
    counts.iter().all(|count| (1..1 << 30).contains(count))
}
