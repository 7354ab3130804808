//! Ends the command with one clear error where the work itself cannot be stopped: when memory
//! runs out, when a mapped input is cut short, and when Jsonnet, a whole language, runs away.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{RwLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use wcflow_core::{clock, printable};

use super::signals;

const SECONDS: &str = "WCFLOW_JSONNET_SECONDS";
const USUAL_SECONDS: f64 = 30.0;
const MAX_BYTES: u64 = 1 << 30;

/// What an error is to be blamed on.
static EVALUATING: RwLock<String> = RwLock::new(String::new());

/// Allocates nothing, as there may be no memory.
fn give_up(reason: std::fmt::Arguments) -> ! {
    static GIVING_UP: AtomicBool = AtomicBool::new(false);
    if !GIVING_UP.swap(true, SeqCst) {
        let subject = EVALUATING.try_read();
        let subject = subject.as_deref().map_or("", String::as_str);
        writeln!(std::io::stderr(), "error: {subject}{reason}").ok();
        if let Some(outputs) = signals::OUTPUTS.get() {
            outputs.try_discard();
        }
    } else {
        std::thread::sleep(Duration::from_secs(1));
    }
    signal_hook::low_level::exit(1)
}

/// Turns the signal for a mapped input that has shrunk into an error.
pub(super) fn watch_mapped_inputs() {
    extern "C" fn handle(_: i32, about: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the system passes a description that has an address.
        wcflow_io::file_mapped_at(unsafe { (*about).si_addr() }.addr(), |path| {
            give_up(format_args!("{path:?} was cut short or became unreadable during the run"))
        });
        // Any other cause ends the process as it would have.
        signal_hook::low_level::emulate_default_handler(libc::SIGBUS).ok();
    }
    // SAFETY: `sigaction` is plain data, and the handler has the signature that the flag promises.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

/// The system's allocator. Where Rust would abort, it gives an error and removes temporary files.
pub struct Allocator;

fn checked(memory: *mut u8, bytes: usize) -> *mut u8 {
    if memory.is_null() {
        if EVALUATING.try_read().is_ok_and(|subject| !subject.is_empty()) {
            give_up(format_args!(
                "evaluating it runs out of memory, asking for {bytes} bytes; the limit is 1 GiB"
            ));
        }
        give_up(format_args!("out of memory: cannot allocate {bytes} bytes"));
    }
    memory
}

// SAFETY: every call goes to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(memory, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Calls `evaluate`, and ends the process if that takes too long or too much memory.
pub(super) fn evaluating<R>(name: &str, evaluate: impl FnOnce() -> Result<R>) -> Result<R> {
    let parse = |text: String| {
        let seconds = text.parse().ok().filter(|&seconds: &f64| seconds > 0.0);
        seconds.with_context(|| format!("{SECONDS} is {text:?}; expected a positive number"))
    };
    let seconds = std::env::var(SECONDS).map_or(Ok(USUAL_SECONDS), parse)?;
    let blame = |subject: String| EVALUATING.write().map(|mut own| *own = subject).ok();
    blame(format!("{}: ", printable(name)));
    let (done, ended) = mpsc::channel::<()>();
    let start = Instant::now();
    let before = clock::peak_rss();
    std::thread::Builder::new().name("watchdog".into()).spawn(move || {
        while ended.recv_timeout(Duration::from_millis(20)) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            if start.elapsed().as_secs_f64() > seconds {
                give_up(format_args!(
                    "evaluating it takes over {seconds} s; {SECONDS} sets that limit"
                ));
            } else if clock::peak_rss().saturating_sub(before) > MAX_BYTES {
                give_up(format_args!("evaluating it takes more memory than the limit, 1 GiB"));
            }
        }
    })?;
    let outcome = evaluate();
    drop(done);
    blame(String::new());
    outcome
}
