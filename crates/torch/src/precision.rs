//! The Rust side of `precision.cpp`.

unsafe extern "C" {
    safe fn wcflow_set_autocast(is_gpu: bool, is_on: bool);
    safe fn wcflow_begin_full_precision();
    safe fn wcflow_end_full_precision();
}

/// While one lives, libtorch does float32 arithmetic in float32, never in TF32 or bfloat16.
pub struct FullPrecision(());

impl FullPrecision {
    pub fn begin() -> Self {
        wcflow_begin_full_precision();
        Self(())
    }
}

impl Drop for FullPrecision {
    fn drop(&mut self) {
        wcflow_end_full_precision();
    }
}

/// While it lives, this thread's convolutions and products work in 16 bits.
pub(crate) struct HalfPrecision {
    is_gpu: bool,
}

/// Whether the processor has AMX for bfloat16. With less, float32 by Winograd's method is faster.
fn has_matrix_units() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid_count(7, 0).edx >> 22 & 1 == 1;
    #[cfg(not(target_arch = "x86_64"))]
    false
}

impl HalfPrecision {
    /// float16 on a card, and bfloat16 on the host; `None` where that would gain nothing.
    pub fn begin(device: wcflow_core::Device) -> Option<Self> {
        let is_gpu = matches!(device, wcflow_core::Device::Cuda(_));
        let is_useful = match device {
            wcflow_core::Device::Cpu => has_matrix_units(),
            // It is for testing.
            wcflow_core::Device::TorchCpu => true,
            _ => is_gpu,
        };
        is_useful.then(|| {
            wcflow_set_autocast(is_gpu, true);
            Self { is_gpu }
        })
    }
}

impl Drop for HalfPrecision {
    fn drop(&mut self) {
        wcflow_set_autocast(self.is_gpu, false);
    }
}

#[cfg(test)]
mod tests {
    use wcflow_core::{Backend, Context, Device};

    unsafe extern "C" {
        safe fn wcflow_has_lowered_precision() -> bool;
    }

    #[test]
    fn tf32_is_off_while_any_call_runs_and_is_then_restored() {
        assert!(wcflow_has_lowered_precision(), "libtorch's default for convolutions");
        let torch = crate::Torch::guest();
        Context::standalone(1, |cx| {
            let cx = &cx.on(Device::TorchCpu);
            torch.call(cx, &mut || {
                assert!(!wcflow_has_lowered_precision());
                drop(super::FullPrecision::begin());
                assert!(!wcflow_has_lowered_precision());
                Ok(())
            })
        })
        .unwrap();
        assert!(wcflow_has_lowered_precision());
    }
}
