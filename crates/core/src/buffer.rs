//! Host memory. Large buffers are recycled, since faulting in fresh pages costs as much as an FFT.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use anyhow::{Context as _, Result};
use parking_lot::Mutex;

/// Buffers of at least this size are mapped and recycled. Less would waste too much of a page.
const LARGE: usize = PAGE / 2;
/// The size of a huge page, which mappings are rounded and aligned to.
const PAGE: usize = 2 << 20;
/// Pages are moved only in a pool up to this size, as each may become one of a process's 65,530
/// mappings.
const MAX_MOVED: usize = PAGE << 14;
const ALIGN: usize = 64;

/// Bytes that an [`Array`](crate::Array) can be built on, such as another library's tensor.
pub trait Memory: Send + Sync {
    /// The bytes; the same ones at every call.
    fn bytes(&self) -> &[u8];

    /// The bytes, if the holder may change them.
    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        None
    }
}

/// Initialised bytes, aligned to a cache line.
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a buffer owns its bytes, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: as above; shared access only reads.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer of unspecified content.
    pub fn new(len: usize) -> Result<Self> {
        let start = if len < LARGE {
            // SAFETY: the layout is not empty.
            NonNull::new(unsafe { alloc::alloc_zeroed(small_layout(len)) })
        } else {
            len.checked_next_multiple_of(PAGE).and_then(|len| take(&POOL, len))
        };
        let start = start.with_context(|| format!("out of memory: cannot allocate {len} bytes"))?;
        Ok(Self { start, len })
    }

    /// Returns recycled memory to the system, all but the newest `kept` bytes.
    pub fn trim(kept: usize) {
        let mut pool = POOL.lock();
        while pool.spare.iter().map(|mapping| mapping.len).sum::<usize>() > kept {
            pool.spare.remove(0).unmap();
        }
    }

    /// Gives up ownership, for [`Buffer::from_raw`] to take back.
    pub fn into_raw(self) -> NonNull<u8> {
        std::mem::ManuallyDrop::new(self).start
    }

    /// Takes back a buffer.
    ///
    /// # Safety
    /// `start` must come from [`Buffer::into_raw`] on a buffer of `len` bytes, and be used once.
    pub unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len }
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `len` bytes are owned, and were zeroed when first allocated or mapped.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl std::ops::DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Memory for Buffer {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(self)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.len < LARGE {
            // SAFETY: `new` allocated it with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), small_layout(self.len)) }
        } else {
            let len = self.len.next_multiple_of(PAGE);
            let mut pool = POOL.lock();
            pool.used -= len;
            pool.spare.push(Mapping { start: self.start.as_ptr().expose_provenance(), len });
        }
    }
}

fn small_layout(len: usize) -> Layout {
    Layout::from_size_align(len.max(1), ALIGN).expect("a small size")
}

/// Mapped pages that nothing refers to.
struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    fn new(len: usize) -> Option<Mapping> {
        let padded = len.checked_add(PAGE)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let raw = unsafe { libc::mmap(std::ptr::null_mut(), padded, access, flags, -1, 0) };
        if raw == libc::MAP_FAILED {
            return None;
        }
        let raw = raw.expose_provenance();
        let start = raw.next_multiple_of(PAGE);
        Mapping { start: raw, len: start - raw }.unmap();
        Mapping { start: start + len, len: raw + PAGE - start }.unmap();
        #[cfg(target_os = "linux")]
        // SAFETY: advice on our own pages; refusing it changes nothing.
        unsafe {
            libc::madvise(start as *mut _, len, libc::MADV_HUGEPAGE)
        };
        Some(Mapping { start, len })
    }

    /// Moves spare pages to its start, where they need no zeroing and no fault. After a failure it
    /// may have a hole, and must be left alone for good.
    fn absorb(&self, spares: Vec<Mapping>) -> bool {
        let mut targets = self.pages();
        let mut is_whole = true;
        for spare in spares {
            let mut moved = 0;
            // A page at a time, since one call cannot span what earlier moves have pieced together.
            for (from, to) in spare.pages().zip(&mut targets) {
                is_whole = is_whole && move_page(from, to);
                moved += if is_whole { PAGE } else { 0 };
            }
            Mapping { start: spare.start + moved, len: spare.len - moved }.unmap();
        }
        is_whole
    }

    fn pages(&self) -> impl Iterator<Item = usize> + use<> {
        (self.start..self.start + self.len).step_by(PAGE)
    }

    fn unmap(self) {
        if self.len > 0 {
            // SAFETY: nothing refers to these pages.
            unsafe { libc::munmap(self.start as *mut _, self.len) };
        }
    }
}

#[cfg(target_os = "linux")]
fn move_page(from: usize, to: usize) -> bool {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: both pages are ours, and nothing refers to either.
    unsafe {
        libc::mremap(from as *mut _, PAGE, PAGE, flags, to as *mut libc::c_void) != libc::MAP_FAILED
    }
}

#[cfg(not(target_os = "linux"))]
fn move_page(_: usize, _: usize) -> bool {
    false
}

/// Spare mappings are kept only while they do not raise the process's peak memory.
struct Pool {
    /// Oldest first.
    spare: Vec<Mapping>,
    used: usize,
    most_used: usize,
    /// Whether the system moves pages, as far as is known.
    can_move: bool,
}

static POOL: Mutex<Pool> = Mutex::new(Pool::EMPTY);

impl Pool {
    const EMPTY: Self =
        Self { spare: Vec::new(), used: 0, most_used: 0, can_move: cfg!(target_os = "linux") };

    /// Cuts `len` bytes from the smallest spare that holds them; of equals the newest, which
    /// may still be in cache.
    fn reuse(&mut self, len: usize) -> Option<usize> {
        self.join_neighbours(len);
        let fitting = self.spare.iter().enumerate().rev().filter(|(_, m)| m.len >= len);
        let (index, _) = fitting.min_by_key(|(_, m)| m.len)?;
        let Mapping { start, len: whole } = self.spare.remove(index);
        if whole > len {
            self.spare.insert(index, Mapping { start: start + len, len: whole - len });
        }
        Some(start)
    }

    /// Undoes earlier cuts, if no spare holds `len` bytes.
    fn join_neighbours(&mut self, len: usize) {
        if self.spare.iter().all(|m| m.len < len) {
            self.spare.sort_by_key(|m| m.start);
            self.spare.dedup_by(|next, first| {
                let adjacent = first.start + first.len == next.start;
                first.len += if adjacent { next.len } else { 0 };
                adjacent
            });
        }
    }

    /// Counts `len` more bytes in use, and gives the spare pages that no longer fit under the
    /// peak. There are some only if those bytes are newly mapped, and never more than they.
    fn admit(&mut self, len: usize) -> Vec<Mapping> {
        self.used += len;
        self.most_used = self.most_used.max(self.used);
        let mut held = self.used + self.spare.iter().map(|m| m.len).sum::<usize>();
        let mut surplus = Vec::new();
        while held > self.most_used {
            let smallest = (0..self.spare.len()).min_by_key(|&i| self.spare[i].len);
            let mapping = self.spare.remove(smallest.expect("what is held but not used is spare"));
            let kept = mapping.len.saturating_sub(held - self.most_used);
            self.spare.extend((kept > 0).then_some(Mapping { start: mapping.start, len: kept }));
            held -= mapping.len - kept;
            surplus.push(Mapping { start: mapping.start + kept, len: mapping.len - kept });
        }
        surplus
    }
}

fn take(shared: &Mutex<Pool>, len: usize) -> Option<NonNull<u8>> {
    let mut pool = shared.lock();
    let start = pool.reuse(len).or_else(|| Some(Mapping::new(len)?.start))?;
    let surplus = pool.admit(len);
    let may_move = pool.can_move && pool.most_used <= MAX_MOVED;
    drop(pool);
    if !may_move {
        surplus.into_iter().for_each(Mapping::unmap);
    } else if !(Mapping { start, len }).absorb(surplus) {
        let mut pool = shared.lock();
        pool.can_move = false;
        pool.used -= len;
        drop(pool);
        return take(shared, len);
    }
    NonNull::new(std::ptr::with_exposed_provenance_mut(start))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn live_buffers_never_overlap() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        let mut live: Vec<(u8, Buffer)> = Vec::new();
        for mark in 0..200u8 {
            let mut buffer = Buffer::new(rng.random_range(0..3 * PAGE)).unwrap();
            assert_eq!(buffer.as_ptr() as usize % ALIGN, 0);
            buffer.fill(mark);
            live.push((mark, buffer));
            if live.len() > 6 {
                let (mark, buffer) = live.swap_remove(rng.random_range(0..live.len()));
                assert!(buffer.iter().step_by(997).all(|&byte| byte == mark));
            }
        }
    }

    #[test]
    fn small_buffers_are_aligned_and_outlive_being_raw() {
        let fill = |len: usize| {
            let mut buffer = Buffer::new(len).unwrap();
            buffer.fill(len as u8);
            (buffer.into_raw(), len)
        };
        for (start, len) in Vec::from_iter((0..200).chain([LARGE - 1]).map(fill)) {
            // SAFETY: each is taken back once.
            let buffer = unsafe { Buffer::from_raw(start, len) };
            assert_eq!(buffer.as_ptr().addr() % ALIGN, 0);
            assert_eq!(*buffer, vec![len as u8; len]);
        }
    }

    #[test]
    fn only_what_exceeds_the_peak_is_given_up() {
        let spare = [(0, 2), (4, 3)].map(|(at, n)| Mapping { start: at * PAGE, len: n * PAGE });
        let mut pool = Pool { spare: spare.into(), most_used: 5 * PAGE, ..Pool::EMPTY };
        let pages =
            |all: &[Mapping]| Vec::from_iter(all.iter().map(|m| [m.start / PAGE, m.len / PAGE]));
        assert_eq!(pages(&pool.admit(4 * PAGE)), [[0, 2], [5, 2]]);
        assert_eq!(pages(&pool.spare), [[4, 1]]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn moved_pages_keep_their_bytes() {
        let [from, to] = [2, 3].map(|pages| Mapping::new(pages * PAGE).unwrap());
        let second = |mapping: &Mapping| (mapping.start + PAGE) as *mut u8;
        // SAFETY: the byte is inside the mapping.
        unsafe { second(&from).write(7) };
        assert!(to.absorb(vec![from]));
        // SAFETY: as above.
        assert_eq!(unsafe { second(&to).read() }, 7);
        to.unmap();
    }

    #[test]
    fn a_failed_move_is_the_last_and_costs_no_buffer() {
        // The system refuses to move, or to unmap, an address within a page.
        let spare = vec![Mapping { start: 1, len: PAGE }];
        let pool = Mutex::new(Pool { spare, most_used: PAGE, ..Pool::EMPTY });
        let start = take(&pool, 2 * PAGE).unwrap();
        // SAFETY: the bytes were just mapped.
        let bytes = unsafe { std::slice::from_raw_parts(start.as_ptr(), 2 * PAGE) };
        assert!(bytes.iter().all(|&byte| byte == 0));
        let Pool { spare, used, can_move, .. } = pool.into_inner();
        assert_eq!((spare.len(), used, can_move), (0, 2 * PAGE, false));
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for len in [usize::MAX, usize::MAX - PAGE, 1 << 60] {
            assert!(Buffer::new(len).is_err_and(|e| e.to_string().contains("out of memory")));
        }
    }
}
