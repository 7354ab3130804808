//! The operating system's clocks and memory figures.

use std::cell::Cell;
use std::time::Duration;

fn read(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// CPU time of the calling thread.
pub fn thread_cpu() -> Duration {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// Like [`thread_cpu`], given the [`monotonic`] time. That clock is a system call which costs more
/// than a short node, so for 50 µs after reading it the thread is taken to have kept running.
pub(crate) fn thread_cpu_at(now: Duration) -> Duration {
    thread_local! {
        static LAST: Cell<[Duration; 2]> = const { Cell::new([Duration::ZERO; 2]) };
    }
    let [then, cpu] = LAST.get();
    if let Some(since) = now.checked_sub(then).filter(|&since| since < Duration::from_micros(50)) {
        return cpu + since;
    }
    let cpu = thread_cpu();
    LAST.set([now, cpu]);
    cpu
}

/// CPU time of all threads of the process.
pub fn process_cpu() -> Duration {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// Real time since some fixed moment. Unlike an `Instant` it can be handed across an `exec`.
pub fn monotonic() -> Duration {
    read(libc::CLOCK_MONOTONIC)
}

/// The most memory that the process has held, in bytes.
pub fn peak_rss() -> u64 {
    // Linux's `ru_maxrss` starts at the parent's size, so it is only the fallback.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    if let Some(kib) = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok()) {
        return kib * 1024;
    }
    // SAFETY: `rusage` is plain integers, and valid for writing.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_maxrss as u64 * if cfg!(target_os = "macos") { 1 } else { 1024 }
}
