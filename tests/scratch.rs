//! Counts the memory that Overlap and DAS take. A program of its own, as the counts are global.

#[allow(dead_code)]
#[path = "imaging/random.rs"]
mod random;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use random::Random;
use wcflow_core::prelude::*;
use wcflow_optics::field_set::FieldSet;
use wcflow_optics::overlap::Overlap;
use wcflow_ultrasound::das::Das;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes in the pool of large buffers, which bypasses the allocator and keeps its peak mapped.
/// Linux marks its mappings as advised to use huge pages; elsewhere they go uncounted.
fn pooled() -> usize {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap_or_default();
    let sizes = maps.lines().filter_map(|line| {
        line.strip_prefix("Size:")?.trim_end_matches("kB").trim().parse::<usize>().ok()
    });
    let flags = maps.lines().filter(|line| line.starts_with("VmFlags:"));
    sizes.zip(flags).filter(|(_, flags)| flags.contains(" hg")).map(|(size, _)| size << 10).sum()
}

/// The most bytes that `work` holds at once.
fn scratch(work: impl FnOnce()) -> usize {
    // Taking the pool's spare buffers makes it map new ones for the work.
    let before = pooled();
    let mut spare = Vec::new();
    while before > 0 && pooled() == before {
        spare.push(wcflow_core::Buffer::new(1 << 20).unwrap());
    }
    let mapped = pooled();
    let live = LIVE.load(Relaxed);
    PEAK.store(live, Relaxed);
    work();
    PEAK.load(Relaxed) - live + pooled().saturating_sub(mapped)
}

fn overlap_stays_within_its_budget(cx: &Context) {
    let mut random = Random::new(1);
    let folder = tempfile::tempdir().unwrap();
    for modes in [8, 64] {
        // The grids differ, so the right set is resampled too.
        let [left, right] = ["left", "right"].map(|name| {
            random
                .fields(DType::C64, modes, [80, 80], false)
                .save(&folder.path().join(name), [2, 3, 0, 1]);
            FieldSet::read(&folder.path().join(name), cx).unwrap()
        });
        for block_bytes in [1 << 16, 1 << 20] {
            let run = || {
                drop(
                    Overlap { block_bytes, ..Overlap::default() }
                        .integrate(&left, &right, cx)
                        .unwrap(),
                )
            };
            let matrices = 3 * modes * modes * 16;
            let tables = 16 * 80 * 32 + 4096;
            let used = scratch(run).saturating_sub(matrices + tables);
            assert!(
                used > 0 && used <= block_bytes,
                "{used} of {block_bytes} bytes at {modes} modes"
            );
        }
    }
}

fn das_does_not_grow_as_targets_times_channels(cx: &Context) {
    let mut random = Random::new(2);
    let mut used = |frames: usize, channels: usize, targets: usize| {
        let shapes = [
            &[frames, channels, 1, 16][..],
            &[channels, 3],
            &[targets, 3],
            &[1, targets],
            &[1, targets],
        ];
        let inputs = shapes.map(|shape| random.array(DType::F32, shape, 0.0, 5.0).into());
        scratch(|| drop(Das::default().beamform(&inputs, cx).unwrap()))
    };
    for frames in [1, 8] {
        let [small, wide, long, large] = [(16, 1000), (1024, 1000), (16, 32_000), (1024, 32_000)]
            .map(|(c, p)| used(frames, c, p));
        // Growing both costs what growing each does; a byte per pair would add 31 MB.
        assert!(large + small <= wide + long + (2 << 20), "{small} {wide} {long} {large}");
        assert!(large < 10 << 20, "{large}");
    }
}

#[test]
fn scratch_is_bounded() {
    Context::standalone(1, |cx| {
        overlap_stays_within_its_budget(cx);
        let size = if pooled() > 0 { 8 << 20 } else { 1 << 19 };
        assert!(
            scratch(|| drop(Array::blank(DType::U8, &[size]))) >= size,
            "the count misses a buffer"
        );
        das_does_not_grow_as_targets_times_channels(cx);
    });
}
