//! The Rust side of `precision.cpp`.

unsafe extern "C" {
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
